// Runs as rows.

import { session } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { amount } from "../kit/json.js";
import { runLink } from "../kit/route.js";
import { badge, code, table, tag, when } from "../kit/widgets.js";
import { advice, dollars, hasEnded } from "../kit/words.js";
import { selectionColumn } from "./selection.js";

export const served = (agent) => session.workers.some((worker) => worker.agents.includes(agent));

export const noWorker = (agent) =>
  !served(agent) && h("span", { class: "badge warn", title: `No worker for ${agent} is up` }, "No worker");

export function runTable(runs, { selectable = false } = {}) {
  const columns = [
    ...(selectable && !session.read_only ? [selectionColumn(runs)] : []),
    ["Run", (run) => [
      h("a", { class: "id", href: runLink(run.id), "data-item": true }, run.id),
      Object.entries(run.tags).map(([name, value]) => tag(`${name}=${value}`)),
      run.preview && run.preview !== "{}" && h("code", { class: "preview" }, run.preview),
    ], "subject"],
    ["Status", (run) => [badge(run.status), " ", !hasEnded(run) && noWorker(run.agent)], "state"],
    ["Agent", (run) => run.agent, "agent"],
    ["Step", (run) => [code(run.step), why(run)], "where"],
    ["Cost", (run) => amount(run.usage.cost_usd) > 0 && dollars(run.usage.cost_usd), "figure wide"],
    ["Updated", (run) => when(run.updated_at), "figure"],
  ];
  return table(columns, runs, (run) => run.id, "runs");
}

function why({ status, reason }) {
  return reason && status !== "completed" && h("span", { class: "why" }, advice(reason.message));
}
