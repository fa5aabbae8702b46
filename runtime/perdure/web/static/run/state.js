// The state at any checkpoint, and how it differs from an earlier one.

import { fork, mayRollBack, rollback } from "../commands/steering.js";
import { get, ofHistory } from "../kit/api.js";
import { notice } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { varied } from "../kit/route.js";
import { record, value } from "../kit/values.js";
import { code, command, latest, quiet, when } from "../kit/widgets.js";
import { clock } from "../kit/words.js";

const MOST_CHANGES = 300;

export async function state(run, parameters) {
  const [listed, earlier] = await latest("run/checkpoints", run, parameters);
  const chosen = { checkpoint: parameters.get("checkpoint"), since: parameters.get("since") };
  const shown = await ofHistory("run/checkpoint", run, chosen);
  const { checkpoint, since, changes } = shown;
  const [event] = await ofHistory("run/events", run, { after: checkpoint.id - 1, limit: 1 });
  return h("div", { class: "checkpoints" },
    h("nav", { "aria-label": "Checkpoints" },
      listed.toReversed().map((each) => h("a", {
        key: each.id,
        href: varied({ checkpoint: each.id, since: null }),
        "aria-current": each.id === checkpoint.id && "true",
        "data-item": true,
      }, quiet(each.id), h("span", {}, name(each)), quiet(clock(each.at)))),
      earlier),
    h("div", { key: checkpoint.id, class: "stack padded" },
      h("div", { class: "heading" },
        h("h2", {}, `Checkpoint ${checkpoint.id} `, quiet(when(checkpoint.at))),
        checkpoint.next_step && h("div", { class: "buttons" },
          command("Fork from here", () => fork(run, checkpoint, shown.state)),
          mayRollBack(run) && command("Roll back to here", () => rollback(run, checkpoint), "risky"))),
      record(shown.state),
      since && [comparison(listed, checkpoint, since), difference(changes), growth(event?.data.logs)]));
}

/** From the last checkpoint that has a step to go on with. */
export async function forkLatest(run) {
  try {
    const last = await get("run/checkpoints", { id: run.id, start: -2 });
    const checkpoint = last.findLast((each) => each.next_step) ?? last[0];
    fork(run, checkpoint, (await get("run/checkpoint", { id: run.id, checkpoint: checkpoint.id })).state);
  } catch (error) {
    notice(error.message, "bad");
  }
}

function name({ kind, step }) {
  const names = { "run.created": "Input", "run.migrated": "Migration", "rollback.completed": "Rollback" };
  return names[kind] ?? (kind === "step.abandoned" ? `${step} (abandoned)` : step);
}

function comparison(listed, checkpoint, since) {
  const others = new Map([[since, since], ...listed.map((each) => [each.id, `${each.id}: ${name(each)}`])]);
  others.delete(checkpoint.id);
  const onchange = (event) => location.assign(varied({ checkpoint: checkpoint.id, since: event.target.value }));
  return h("label", { class: "label since" }, "Changes since ",
    h("select", { onchange }, [...others].sort(([a], [b]) => b - a).map(([id, text]) =>
      h("option", { key: `${id} ${id === since}`, value: id, selected: id === since }, text))));
}

/** The logs are no part of a comparison. `logs` has the new lengths of those that this checkpoint added to. */
function growth(logs = {}) {
  const grown = Object.entries(logs).map(([log, length]) => `the ${log} (${length} in all)`);
  return grown.length > 0 && h("p", {}, `This checkpoint added to ${new Intl.ListFormat("en").format(grown)}.`);
}

function difference(changes) {
  if (!changes.length) return h("p", { class: "quiet" }, "The state, goal, plan and scratchpad are the same.");
  const line = ({ path, kind, before, after }) => h("div", { key: path },
    h("dt", {}, code(path)),
    h("dd", {},
      kind !== "added" && h("del", { class: "side bad" }, value(before)),
      kind !== "removed" && h("ins", { class: "side good" }, value(after))));
  return [
    h("dl", { class: "pairs difference" }, changes.slice(0, MOST_CHANGES).map(line)),
    changes.length > MOST_CHANGES && quiet(`And ${changes.length - MOST_CHANGES} more.`),
  ];
}
