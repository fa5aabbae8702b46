// Stored values on the page. Only `brief` leaves anything out.

import { h } from "./dom.js";
import { isRecord, pretty } from "./json.js";
import { pairs } from "./widgets.js";

const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;
const MOST_COLOURED = 20_000;
const MOST_BRIEF = 160;

export function value(data) {
  if (typeof data === "string" && data.includes("\n")) return h("pre", { class: "value" }, data);
  const text = pretty(data);
  const parts = text.length > MOST_COLOURED ? [text] : text.split(TOKEN);
  return h("pre", { class: "value" }, parts.map((part, index) => (index % 2 ? token(part) : part)));
}

/** An object as names beside values, and anything else as `value` shows it. */
export function record(data) {
  const entries = isRecord(data) ? Object.entries(data) : [];
  return entries.length ? pairs(entries.map(([name, each]) => [name, value(each)]), "record") : value(data);
}

export function brief(data) {
  const text = isRecord(data)
    ? Object.entries(data).map(([name, each]) => `${name}=${JSON.stringify(each)}`).join(", ")
    : JSON.stringify(data ?? null);
  return text.length > MOST_BRIEF ? `${text.slice(0, MOST_BRIEF)}…` : text;
}

export const signature = (tool, given) =>
  h("code", {}, h("b", {}, tool), `(${typeof given === "string" ? given : brief(given)})`);

export function failure(error) {
  return [
    h("p", { class: "error" }, `${error.type}: ${error.message}`),
    error.traceback && h("details", {}, h("summary", {}, "Traceback"), value(error.traceback)),
  ];
}

const token = (text) => h("span", { class: text.endsWith(":") ? "name" : text[0] === '"' ? "string" : "atom" }, text);
