// The small parts that pages are made of.

import { ofHistory, session } from "./api.js";
import { h } from "./dom.js";
import { runLink, varied } from "./route.js";
import { exact, label, relative, tone } from "./words.js";

const BATCH = 50;
const RECENT_EVENTS = 500;

export const badge = (word) => h("span", { class: `badge ${tone(word)}` }, label(word));

export const tag = (text) => h("span", { class: "tag" }, text);

export const code = (text) => text && h("code", {}, text);

export const quiet = (...content) => h("span", { class: "quiet" }, content);

export const when = (moment) => moment && h("time", { datetime: moment, title: exact(moment) }, relative(moment));

export const toRun = (id) => id && h("a", { class: "id", href: runLink(id) }, id);

/** A button that leads to a command. A read-only inspector has none. */
export function command(text, onclick, kind = "") {
  return !session.read_only && h("button", { key: text, class: `button ${kind}`, onclick }, text);
}

export function empty(title, advice, ...more) {
  return h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, advice), more);
}

/** Labels beside their content. A pair with no content is left out. */
export function pairs(all, kind = "") {
  const present = all.filter(([, content]) => [content].flat().some((each) => each || each === 0));
  return h("dl", { class: `pairs ${kind}` },
    present.map(([name, content]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, content))));
}

/** `columns` are `[heading, cell(item), class]`. On a phone each row becomes a block. */
export function table(columns, items, key, kind = "") {
  return h("table", { class: `table ${kind}` },
    h("thead", {}, h("tr", {}, columns.map(([name, , style]) => h("th", { scope: "col", class: style }, name)))),
    h("tbody", {}, items.map((item) =>
      h("tr", { key: key(item) }, columns.map(([, cell, style]) => h("td", { class: style }, cell(item)))))));
}

/** A row that opens. */
export function fold(key, summary, ...content) {
  return h("details", { key, class: "fold" },
    h("summary", { "data-item": true }, summary),
    h("div", { class: "stack" }, content));
}

export const pager = (...links) => links.some(Boolean) && h("nav", { class: "pager", "aria-label": "More" }, links);

export const pageLink = (text, changes) => h("a", { key: text, class: "button", href: varied(changes) }, text);

/** The end of one of a run's lists, and a link to more of it if there is more. */
export async function latest(path, run, parameters) {
  const count = Math.max(parseInt(parameters.get("last")) || BATCH, 1);
  const items = await ofHistory(path, run, { start: -count - 1 });
  return [items.slice(-count), pager(items.length > count && pageLink("Show earlier", { last: count * 3 }))];
}

/** The data of a run's latest event of a kind that passes `test`, if there is one near the end of its record. */
export async function recent(run, kind, test = () => true) {
  const events = await ofHistory("run/events", run, { after: Math.max(run.seq - RECENT_EVENTS, 0) });
  return events.findLast((event) => event.kind === kind && test(event.data))?.data;
}

/** Links to the stretches of a run's events before and after the one from `first` to `last`. */
export function stretches(first, last, seq, length) {
  return pager(
    (first > 1 || last < seq) && quiet(`Events ${first} to ${last} of ${seq}`),
    first > 1 && pageLink("Earlier", { after: Math.max(first - 1 - length, 0) }),
    last < seq && pageLink("Later", { after: last + length < seq ? last : null }));
}
