// The list of runs. It pages by cursor, so that it stays quick with a million.

import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { link, varied } from "../kit/route.js";
import { empty, pageLink, pager } from "../kit/widgets.js";
import { STATUSES, tone } from "../kit/words.js";
import { selectionBar } from "./selection.js";
import { runTable } from "./table.js";

/** `newer` has the cursors of the pages before this one. The first page has none, and stands there as "first". */
const NOT_FILTERS = ["cursor", "newer", "id", "token"];

export async function runsPage(parameters) {
  // The server gets every parameter, and refuses one that it would not apply.
  const names = [...parameters.keys()].filter((name) => name !== "newer");
  const page = await get("runs", Object.fromEntries(names.map((name) => [name, parameters.getAll(name)]))).catch((error) => {
    if (error.status !== 400) throw error;
    return { items: [], problem: error.message };
  });
  const hint = parameters.has("search")
    ? "Each word must start a word of a run's id, tags or input."
    : "Names and tags must match exactly.";
  const nothing = String(parameters)
    ? empty("No run matches", page.problem ?? hint, h("a", { href: link("runs") }, "Clear the filters"))
    : empty("No runs yet", "They appear here as soon as they start.");
  const content = [
    h("div", { class: "heading" }, h("h1", {}, "Runs"), forms(parameters)),
    h("nav", { class: "chips", "aria-label": "Filters" }, applied(parameters), statuses(parameters.getAll("status"))),
    h("section", { class: "card flush" }, page.items.length ? runTable(page.items, { selectable: true }) : nothing),
    pages(parameters, page.cursor),
    selectionBar(page.items),
  ];
  return { title: "Runs", content };
}

function pages(parameters, next) {
  const [cursor, trail] = [parameters.get("cursor"), parameters.get("newer")?.split(".") ?? []];
  const previous = trail.at(-1);
  return pager(
    cursor && pageLink("Newest", { cursor: null, newer: null }),
    previous && pageLink("Newer", { cursor: previous === "first" ? null : previous, newer: trail.slice(0, -1).join(".") }),
    next && pageLink("Older", { cursor: next, newer: [...trail, cursor ?? "first"].join(".") }));
}

const filtered = (changes) => varied({ ...changes, cursor: null, newer: null });

function statuses(chosen) {
  const chip = (text, on, status, style = "") =>
    h("a", { key: text, class: `chip ${style}`, href: filtered({ status }), "aria-current": on && "true" }, text);
  return [
    chip("All", !chosen.length, null),
    Object.entries(STATUSES).map(([name, text]) => {
      const on = chosen.includes(name);
      return chip(text, on, on ? chosen.filter((each) => each !== name) : [...chosen, name], `dotted ${tone(name)}`);
    }),
  ];
}

/** The other filters that are in force, each a link that takes it away. */
function applied(parameters) {
  return [...parameters].filter(([name]) => name !== "status" && !NOT_FILTERS.includes(name)).map(([name, value]) => {
    const href = filtered({ [name]: parameters.getAll(name).filter((each) => each !== value) });
    const text = name === "in_doubt" && value === "true" ? "Unknown outcome" : `${name.replace("_", " ")}: ${value}`;
    return h("a", { key: text, class: "chip", href, "aria-current": "true", title: "Remove this filter" }, text, " ×");
  });
}

function forms(parameters) {
  const form = (name, placeholder, destination) => {
    function onsubmit(event) {
      event.preventDefault();
      const text = new FormData(event.target).get(name).trim();
      if (text) location.assign(destination(text));
      event.target.reset();
    }
    const input = h("input", { name, placeholder, "aria-label": placeholder, autocapitalize: "off", type: "search" });
    return h("form", { key: name, onsubmit }, input);
  };
  const nameOf = (tag) => tag.split("=")[0];
  const withTag = (text) => [...parameters.getAll("tag").filter((tag) => nameOf(tag) !== nameOf(text)), text];
  return h("div", { class: "finders" },
    form("agent", "Agent", (agent) => filtered({ agent })),
    form("tag", "Tag: name=value", (text) => filtered({ tag: withTag(text) })));
}
