// One run: the explanation, what it waits for, and then its record in tabs.

import { doubtCard, doubts, requestCard } from "../commands/cards.js";
import {
  cancel, interrupt, mayRollBack, maySteer, pause, redrive, resume, rollback, send, steer,
} from "../commands/steering.js";
import { get, nextEvent, ofHistory, session } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { link, runLink } from "../kit/route.js";
import { badge, command, empty, recent, toRun, when } from "../kit/widgets.js";
import { counted, hasEnded } from "../kit/words.js";
import { artifacts } from "../run/artifacts.js";
import { budget } from "../run/budget.js";
import { conversation } from "../run/conversation.js";
import { events } from "../run/events.js";
import { explanationCard, unattended } from "../run/explanation.js";
import { facts } from "../run/facts.js";
import { family } from "../run/family.js";
import { ledger } from "../run/ledger.js";
import { plan } from "../run/plan.js";
import { forkLatest, state } from "../run/state.js";
import { timeline } from "../run/timeline.js";

/** Each is an async function from the run's snapshot and the address's parameters to its content. */
const TABS = new Map([
  ["timeline", ["Timeline", timeline]],
  ["ledger", ["Ledger", ledger]],
  ["state", ["State", state]],
  ["conversation", ["Conversation", conversation]],
  ["plan", ["Plan", plan]],
  ["facts", ["Facts", facts]],
  ["budget", ["Budget", budget]],
  ["artifacts", ["Artifacts", artifacts]],
  ["family", ["Children and forks", family]],
  ["events", ["Events", events]],
]);

const MOST_REQUESTS = 20;
const OTHERS_MS = 5000;

export async function runPage(parameters) {
  const id = parameters.get("id");
  const tab = TABS.has(parameters.get("tab")) ? parameters.get("tab") : "timeline";
  const run = await get("run", { id }); // First, so that nothing after its seq can be missed.
  const pending = await get("run/pending", { id });
  // Time alone can expire a request, and a run that waits for another depends on that one's record.
  const dependent = ["child", "once"].includes(run.reason?.code);
  const besides = [pending.map((request) => request.id), dependent && Math.floor(Date.now() / OTHERS_MS)];
  const [explanation, cancelling, steerable, panel] = await Promise.all([
    ofHistory("run/explanation", run, {}, besides),
    run.status === "cancelled" && recent(run, "run.cancelling"),
    maySteer(run),
    TABS.get(tab)[1](run, parameters).catch(unavailable),
  ]);
  const content = [
    heading(run, explanation, steerable),
    explanationCard(run, explanation, { pending, cancelling }),
    doubts(explanation).map((effect) => doubtCard(id, effect)),
    pending.slice(0, MOST_REQUESTS).map((request) => requestCard(request, id)),
    pending.length > MOST_REQUESTS
      && h("a", { href: link("inbox") }, `${counted(pending.length - MOST_REQUESTS, "more request")} in the inbox`),
    h("section", { key: "record", class: "card flush" },
      h("nav", { class: "tabs", "aria-label": "The run's record" }, [...TABS].map(([name, [text]]) =>
        h("a", { href: runLink(id, { tab: name }), "aria-current": name === tab && "page" }, text))),
      h("div", { key: tab, class: "panel" }, panel)),
  ];
  return { title: id, content, news: !hasEnded(run) && ((signal) => nextEvent(id, run.seq, signal)) };
}

function unavailable(error) {
  if (error.status === undefined || error.status === 0) throw error;
  return empty("Cannot show this", error.message);
}

function heading(run, explanation, steerable) {
  const live = !hasEnded(run);
  // The explanation has the button for the next action.
  const offered = (name) => name === explanation.next_action.code.replace("fix_code", "redrive");
  const stopped = ["failed", "needs_attention"].includes(run.status);
  return h("div", { class: "heading" },
    h("div", { class: "titles" },
      h("div", { class: "title" }, h("h1", {}, run.id), badge(run.status),
        unattended(run, explanation) && h("span", { class: "badge warn" }, "No worker")),
      h("p", { class: "byline" },
        h("span", {}, h("a", { href: link("runs", { agent: run.agent }) }, run.agent),
          run.agent_version > 0 && ` v${run.agent_version}`),
        h("span", {}, "started ", when(run.created_at)),
        run.restarts > 0 && h("span", {}, counted(run.restarts, "restart")),
        run.parent && h("span", {}, "child of ", toRun(run.parent)),
        run.forked_from && h("span", {}, "fork of ", toRun(run.forked_from)),
        Object.entries(run.tags).map((pair) =>
          h("a", { class: "tag", href: link("runs", { tag: pair.join("=") }) }, pair.join("="))))),
    !session.read_only && h("div", { class: "buttons" },
      stopped && !offered("redrive") && command("Redrive", () => redrive(run)),
      live && run.status !== "paused" && command("Pause", () => pause(run)),
      run.status === "paused" && !offered("resume") && command("Resume", () => resume(run)),
      live && !offered("send") && command("Signal", () => send(run)),
      steerable && command("Steer", () => steer(run)),
      live && command("Interrupt", () => interrupt(run)),
      command("Fork", () => forkLatest(run)),
      mayRollBack(run) && explanation.confirmed_effects.some((effect) => effect.status === "succeeded" && !effect.reused_from)
        && command("Roll back", () => rollback(run), "risky"),
      live && command("Cancel run", () => cancel(run, doubts(explanation).length > 0), "risky")));
}
