// What waits on a person, with the buttons that settle it. The inbox and a run's page both show these.

import { get, mayDecide } from "../kit/api.js";
import { notice } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { runLink } from "../kit/route.js";
import { record } from "../kit/values.js";
import { code, command, pairs, quiet, toRun, when } from "../kit/widgets.js";
import { advice } from "../kit/words.js";
import { answer, approve, deny, resolveApplied, resolveUnapplied } from "./decisions.js";
import { redrive, resume, send, setBudget } from "./steering.js";

export function card({ key, tone, kind, title, runId, since, content, buttons }) {
  return h("article", { key, class: `card ask ${tone}`, tabindex: -1, "data-item": true },
    h("header", {},
      h("span", { class: `badge ${tone}` }, kind),
      h("h3", {}, title),
      quiet(toRun(runId), runId && since && " · ", since)),
    content,
    buttons.flat().some(Boolean) && h("footer", { class: "buttons" }, buttons));
}

/** `hereId` is the run whose page this is, which needs no link. */
export function requestCard(request, hereId) {
  const common = {
    key: request.id,
    tone: "wait",
    runId: request.run_id !== hereId && request.run_id,
    since: ["asked ", when(request.created_at), request.expires_at && [" · expires ", when(request.expires_at)]],
  };
  if (request.kind === "question") {
    const buttons = forApprovers(request, [command("Answer", () => answer(request), "primary")]);
    const title = h("span", { class: "question" }, request.question);
    return card({ ...common, kind: "Question", title, content: request.details != null && record(request.details), buttons });
  }
  const buttons = forApprovers(request, [
    command("Approve", () => approve(request), "primary"),
    command("Edit", () => approve(request, { edit: true })),
    command("Deny", () => deny(request), "risky"),
  ]);
  return card({ ...common, kind: "Approval", title: code(request.tool), content: record(request.arguments), buttons });
}

const forApprovers = (request, buttons) =>
  mayDecide(request) ? buttons : [quiet(`Someone with the role “${request.approvers}” must decide this.`)];

/** The effects of an explanation that a person may resolve. */
export const doubts = (explanation) => explanation.uncertain_effects.filter((effect) => effect.status === "unknown");

/** Away from the run's page, `why` stands in for its explanation. */
export function doubtCard(runId, effect, why) {
  const about = [
    ["Cause", effect.error && `${effect.error.type}: ${effect.error.message}`],
    ["Idempotency key", code(effect.id)],
    ["External id", code(effect.external_id)],
  ];
  return card({
    key: effect.id,
    tone: "warn",
    kind: "Unknown outcome",
    title: ["Did ", code(effect.tool), " happen?"],
    runId: why && runId,
    since: effect.started_at && [`attempt ${effect.attempts}, sent `, when(effect.started_at)],
    content: [why && h("p", {}, why), h("div", { class: "halves" }, record(effect.arguments), pairs(about))],
    buttons: resolveButtons(runId, effect),
  });
}

export const resolveButtons = (runId, effect) => [
  command("It happened", () => resolveApplied(runId, effect)),
  command("It did not happen", () => resolveUnapplied(runId, effect)),
];

/** The button for the next action that an explanation names, unless a card offers it. */
export function remedy(snapshot, { next_action, reason, confirmed_effects }) {
  const run = { ...snapshot, reason }; // The explanation was read later, and the run may have parked since.
  switch (next_action.code) {
    case "redrive":
    case "fix_code":
      return command("Redrive", () => redrive(run), "primary");
    case "resume":
      return command("Resume", () => resume(run), "primary");
    case "send":
      return command("Send a signal", () => send(run), "primary");
    case "set_budget":
      return command("Set budget", () => changeBudget(run), "primary");
    case "resolve": {
      const effect = confirmed_effects.find(({ id }) => id === next_action.target);
      return effect && command("Give its result", () => resolveApplied(run.id, effect, advice(reason.message)), "primary");
    }
    case "wait":
    case "start_worker": {
      const other = ["child", "once"].includes(reason?.code) && next_action.target;
      return other && h("a", { class: "button", href: runLink(other) }, "Open that run");
    }
  }
}

async function changeBudget(run) {
  try {
    const holder = await budgetHolder(run);
    setBudget(holder, await get("run/budget", { id: holder.id }));
  } catch (error) {
    notice(error.message, "bad");
  }
}

/** A run spends from its ancestors' budgets too, and its reason names the one that ran out. */
async function budgetHolder(run) {
  const named = ({ id }) => [`'${id}'`, `"${id}"`].some((text) => run.reason.message.includes(`of run ${text} `));
  for (let each = run; each; each = each.parent && (await get("run", { id: each.parent }))) {
    if (named(each)) return each;
  }
  return run;
}
