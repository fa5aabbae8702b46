// What happened, and what is safe to do next.

import { remedy } from "../commands/cards.js";
import { mayDecide, session } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { brief, failure, record, signature } from "../kit/values.js";
import { code, pairs, quiet } from "../kit/widgets.js";
import { advice, decision, hasEnded, label, tone } from "../kit/words.js";

const MOST_LISTED = 5;
const COMMANDS = ["resolve", "send", "resume", "set_budget", "fix_code", "redrive"];

/** `pending` are the open requests, and `cancelling` is the event that cancelled the run, if one has. */
export function explanationCard(run, explanation, { pending, cancelling }) {
  const { goal, next_action: next, approvals } = explanation;
  const lines = (items, line) => items.map((item) => h("div", {}, line(item)));
  const latest = (items, line) => [
    items.length > MOST_LISTED && quiet(`${items.length - MOST_LISTED} earlier, in the ledger`),
    ...lines(items.slice(-MOST_LISTED), line),
  ];
  const known = [
    ["Cancelled by", cancelling?.by],
    ["Goal", goal?.description],
    ["Constraints", lines(explanation.constraints, (text) => [text, goal.confirmed?.includes(text) && quiet(" confirmed")])],
    ["Unmet", goal?.unmet?.join(", ")],
    ["Last committed step", code(explanation.last_committed_step) || "None yet"],
    ["Has happened", latest(explanation.confirmed_effects, confirmed)],
    ["May have happened", lines(explanation.uncertain_effects, (effect) => signature(effect.tool, effect.arguments))],
    ["Approvals", latest(approvals, standing)],
    ["Versions", versions(explanation.versions)],
    ["Input", !goal && explanation.input != null && code(brief(explanation.input))],
  ];
  return h("section", { class: `explanation card flush ${unattended(run, explanation) ? "warn" : tone(run.status)}`, "aria-label": "Explanation" },
    h("div", { class: "verdict" },
      h("div", {},
        h("h2", {}, headline(run), unattended(run, explanation) && ", but no worker is up for its agent"),
        sentences(run, next, pending).map((text) => h("p", {}, text))),
      remedy(run, explanation)),
    (run.error || run.result != null) && h("div", { class: "outcome stack" },
      run.error ? failure(run.error) : [h("h3", { class: "label" }, "Result"), record(run.result)]),
    pairs(known, "columns"));
}

/** Whether it has yet to end, and nothing is there to carry it on. */
export const unattended = (run, { attended }) => !attended && !hasEnded(run);

function headline(run) {
  return [label(run.status), run.step && run.status !== "completed" && [" at step ", code(run.step)]];
}

/** The reason and the next action, which are sometimes the same words. */
function sentences({ reason }, next, pending) {
  const because = reason && reason.code !== "done" && reason.message !== next.message && reason.message;
  const request = pending.find(({ id }) => id === next.target);
  const message = request ? whoDecides(request) : advice(next.message);
  const barred = session.read_only && !request && COMMANDS.includes(next.code);
  return [
    because && advice(because),
    next.code !== "none" && [h("b", {}, "Next: "), message],
    barred && "You can only read here, so that is for someone else to do.",
  ].filter(Boolean);
}

function whoDecides(request) {
  const question = request.kind === "question";
  if (mayDecide(request) && !session.read_only) return question ? "Answer it below." : "Approve or deny it below.";
  const who = request.approvers ? `with the role ${request.approvers}` : "who may give commands";
  return `Someone ${who} has to ${question ? "answer" : "approve or deny"} it.`;
}

function confirmed(effect) {
  return [
    signature(effect.tool, effect.arguments),
    effect.reused_from && quiet(" made earlier, and not sent again"),
    effect.status === "compensated" && quiet(" since undone"),
  ];
}

function standing(approval) {
  const validity = approval.verdict === "approved" && (approval.valid ? ", still valid" : ", no longer valid");
  return [code(approval.tool), " ", decision(approval, validity)];
}

function versions({ tool, ...others }) {
  const text = (version) => (typeof version === "string" ? version : brief(version));
  return [...Object.entries(others), ...Object.entries(tool ?? {})]
    .filter(([, version]) => version && text(version))
    .map(([name, version]) => `${name} ${text(version)}`)
    .join(" · ");
}
