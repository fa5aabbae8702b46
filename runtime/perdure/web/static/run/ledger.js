// Every call, with all that is known of it.

import { resolveButtons } from "../commands/cards.js";
import { revoke } from "../commands/decisions.js";
import { mayDecide } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { failure, record, signature, value } from "../kit/values.js";
import { badge, code, command, empty, fold, latest, pairs, quiet, recent, tag } from "../kit/widgets.js";
import { counted, decision, duration, exact, hasEnded, progress } from "../kit/words.js";

export async function ledger(run, parameters) {
  const [effects, earlier] = await latest("run/effects", run, parameters);
  if (!effects.length) return empty("No calls", "The tools that its steps call are listed here.");
  const revocable = await Promise.all(effects.map((effect) => mayRevoke(run, effect)));
  return [earlier, effects.map((effect, index) => entry(run, effect, revocable[index]))];
}

async function mayRevoke(run, { approval, status, attempts }) {
  if (approval?.verdict !== "approved" || status !== "pending" || attempts || hasEnded(run)) return false;
  return mayDecide((await recent(run, "request.opened", ({ request }) => request === approval.request_id)) ?? {});
}

function entry(run, effect, revocable) {
  const { approval, started_at: started, ended_at: ended } = effect;
  const summary = [
    badge(progress(effect)),
    h("span", { class: "gist" }, signature(effect.tool, effect.arguments)),
    effect.reused_from && quiet("not sent again"),
    approval?.edited && tag("edited"),
    effect.attempts > 1 && quiet(counted(effect.attempts, "attempt")),
    started && ended && !effect.reused_from && quiet(duration(Math.max(Date.parse(ended) - Date.parse(started), 0))),
    tag(effect.effect),
  ];
  const details = [
    ["Arguments", record(effect.arguments)],
    ["Asked for", approval?.edited && record(approval.requested_arguments)],
    ["Result", ["succeeded", "compensated"].includes(effect.status) && value(effect.result)],
    ["Error", effect.error && failure(effect.error)],
    ["Streamed", effect.output.length > 0 && value(effect.output)],
    ["Approval", approval && decision(approval)],
    ["Step", code(effect.step)],
    ["Started", started && exact(started)],
    ["Idempotency key", code(effect.id)],
    ["External id", code(effect.external_id)],
    ["Reused from", effect.reused_from && [code(effect.reused_from), ", an earlier call that made this write"]],
    ["Undoes", code(effect.undoes)],
    ["Tool version", effect.tool_version],
    ["Recorded", Object.keys(effect.versions).length > 0 && record(effect.versions)],
  ];
  return fold(effect.id, summary, pairs(details), h("div", { class: "buttons" },
    effect.status === "unknown" && resolveButtons(run.id, effect),
    revocable && command("Revoke the approval", () => revoke(run.id, effect), "risky")));
}
