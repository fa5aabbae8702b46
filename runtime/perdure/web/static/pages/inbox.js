// Everything that waits on a person.

import { card, doubtCard, doubts, remedy, requestCard } from "../commands/cards.js";
import { get, ofHistory } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { link } from "../kit/route.js";
import { empty, pageLink, pager, when } from "../kit/widgets.js";
import { advice, label } from "../kit/words.js";
import { selectionBar } from "./selection.js";
import { runTable } from "./table.js";

const BATCH = 50;
const MOST = 1000;

export async function inboxPage(parameters) {
  const limit = Math.min(parseInt(parameters.get("limit")) || BATCH, MOST);
  const { requests, parked, in_doubt, more, failed, more_failed } = await get("inbox", { limit });
  const stuck = await Promise.all(parked.map(parkedCards));
  const ended = await Promise.all(in_doubt.map(endedCards));
  const section = (title, cards) =>
    cards.length > 0 && h("section", { key: title, class: "stack" }, h("h2", { class: "label" }, title), cards);
  const content = [
    h("div", { class: "heading" }, h("h1", {}, "Inbox")),
    section("Needs attention", stuck),
    section("Unknown writes of ended runs", ended),
    section("Approvals and questions, oldest first", requests.map((request) => requestCard(request))),
    !requests.length && !parked.length && !in_doubt.length && h("section", { class: "card" },
      empty(failed.length ? "No decision waits on you" : "Nothing waits on you", "Approvals, questions and runs that need attention appear here.")),
    pager(more && limit < MOST && pageLink("Show more", { limit: limit * 3 })),
    section("Latest failed runs", failed.length ? [
      h("p", { class: "quiet" }, "The number in the bar leaves these out: they have ended, and stay here unless they are redriven."),
      h("div", { class: "card flush" }, runTable(failed, { selectable: true })),
      pager(more_failed && h("a", { class: "button", href: link("runs", { status: "failed" }) }, "All failed runs")),
    ] : []),
    selectionBar(failed),
  ];
  return { title: "Inbox", content };
}

async function endedCards(run) {
  const explanation = await ofHistory("run/explanation", run).catch(() => null);
  if (!explanation) return card({ key: run.id, tone: "warn", kind: "Unknown outcome", title: run.agent, runId: run.id, buttons: [] });
  return doubts(explanation).map((effect) => doubtCard(run.id, effect, "The run has ended, but this write may have happened."));
}

/** A run that cannot be explained, as when it is damaged, still shows its reason. */
async function parkedCards(run) {
  const explanation = await ofHistory("run/explanation", run).catch(() => null);
  const next = explanation?.next_action;
  if (next?.code === "resolve" && doubts(explanation).length) {
    const why = (effect) => (effect.id === next.target ? advice(next.message) : "Find out whether it happened.");
    return doubts(explanation).map((effect) => doubtCard(run.id, effect, why(effect)));
  }
  return card({
    key: run.id,
    tone: "warn",
    kind: label(run.reason?.code ?? "parked"),
    title: run.agent,
    runId: run.id,
    since: ["parked ", when(run.updated_at)],
    content: h("p", {}, advice(run.reason?.message ?? "")),
    buttons: [explanation && remedy(run, explanation)],
  });
}
