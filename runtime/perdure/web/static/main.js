// Shows the page that the address names, and keeps it current.
//
// A page is an async function from the address's parameters to `{ title, content, news }`. It is called
// afresh for every update. `news(signal)`, if it gives one, resolves when there is more to show.

import { bar } from "./bar.js";
import { listenForKeys } from "./keyboard.js";
import { get, session } from "./kit/api.js";
import { h, show } from "./kit/dom.js";
import { keepCurrent, refresh } from "./kit/live.js";
import { recoverFocus, revealTab } from "./kit/place.js";
import { here, link } from "./kit/route.js";
import { keepScroll } from "./kit/scroll.js";
import { empty } from "./kit/widgets.js";
import { inboxPage } from "./pages/inbox.js";
import { overviewPage } from "./pages/overview.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";

const PAGES = new Map([
  ["overview", overviewPage],
  ["runs", runsPage],
  ["inbox", inboxPage],
  ["schedules", schedulesPage],
  ["run", runPage],
]);
const [header, trouble, main] = ["bar", "trouble", "page"].map((id) => document.getElementById(id));

let shown = {};

async function update(signal) {
  const place = here();
  const [inbox, page] = await Promise.allSettled([get("inbox"), load(place)]);
  if (signal.aborted) return;
  const error = page.reason;
  const stale = error?.passing && shown.hash === place.hash && shown.whole;
  show(header, bar(place, inbox.value));
  show(trouble, stale && h("p", {}, `${error.message} What you see may be out of date.`));
  if (stale) return;
  const { title, content, news } = page.value ?? failure(error);
  const subject = `${place.page} ${place.parameters.get("id")}`;
  const cursor = place.parameters.get("cursor");
  const fresh = shown.subject && (shown.subject !== subject || shown.cursor !== cursor);
  const scrollBack = keepScroll(fresh);
  document.title = `${title} · Perdure`;
  show(main, h("div", { key: subject, class: "stack" }, content));
  if (fresh && !main.querySelector("input:focus")) main.focus({ preventScroll: true });
  scrollBack();
  if (shown.hash !== place.hash) revealTab();
  recoverFocus();
  shown = { hash: place.hash, subject, cursor, whole: !error };
  return news;
}

async function load({ page, parameters }) {
  Object.assign(session, await get("session"));
  return (PAGES.get(page) ?? overviewPage)(parameters);
}

function failure(error) {
  if (error.status === undefined) reportError(error);
  const title = { 401: "Not signed in", 403: "Not allowed", 404: "Not found" }[error.status] ?? "Cannot show this";
  const back = [400, 404].includes(error.status) && h("a", { href: link("runs") }, "All runs");
  return { title, content: h("section", { class: "card" }, empty(title, error.message, back)) };
}

addEventListener("hashchange", refresh);
listenForKeys();
keepCurrent(update);
