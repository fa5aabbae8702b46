// Shortcuts. They only move about: no key gives a command.

import { dialog } from "./kit/dialog.js";
import { h } from "./kit/dom.js";
import { link } from "./kit/route.js";
import { pairs } from "./kit/widgets.js";

const KEYS = new Map([
  ["o", ["Go to the overview", () => location.assign(link("overview"))]],
  ["r", ["Go to the runs", () => location.assign(link("runs"))]],
  ["i", ["Go to the inbox", () => location.assign(link("inbox"))]],
  ["s", ["Go to the schedules", () => location.assign(link("schedules"))]],
  ["/", ["Search the runs", () => document.querySelector("input[name=search]")?.select()]],
  ["j", ["Next item", () => neighbour("[data-item]", focused, 1)?.focus()]],
  ["k", ["Previous item", () => neighbour("[data-item]", focused, -1)?.focus()]],
  ["]", ["Next tab of a run", () => neighbour(".tabs a", current, 1)?.click()]],
  ["[", ["Previous tab of a run", () => neighbour(".tabs a", current, -1)?.click()]],
  ["?", ["Show these keys", showKeys]],
]);

const focused = (element) => element.contains(document.activeElement);
const current = (element) => element.hasAttribute("aria-current");

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    const typing = event.target.closest("input, textarea, select") || document.querySelector("dialog[open]");
    const chord = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (typing || chord || !KEYS.has(event.key)) return;
    event.preventDefault();
    KEYS.get(event.key)[1]();
  });
}

export function showKeys() {
  dialog({ title: "Keyboard", content: pairs([...KEYS].map(([key, [what]]) => [what, h("kbd", {}, key)])) });
}

function neighbour(selector, isHere, step) {
  const all = [...document.querySelectorAll(selector)];
  const index = all.findIndex(isHere);
  return all[index < 0 ? 0 : index + step];
}
