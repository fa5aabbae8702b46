// What the run has spent, against what it may.

import { setBudget } from "../commands/steering.js";
import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { amount } from "../kit/json.js";
import { command, quiet } from "../kit/widgets.js";
import { counted, dollars, exact, hasEnded, number, relative } from "../kit/words.js";

const MEASURES = [
  ["steps", "Steps", number],
  ["tool_calls", "Tool calls", number],
  ["tokens", "Tokens", number],
  ["cost_usd", "Cost", dollars],
];

export async function budget(run) {
  const limits = await get("run/budget", { id: run.id });
  const { unpriced } = run.usage;
  const remarks = [
    limits?.deadline && `Deadline: ${exact(limits.deadline)} (${relative(limits.deadline)}).`,
    "Tool calls count every call in the ledger, requests to a model included.",
    unpriced && `The cost leaves out ${counted(unpriced, "charge")} of unknown price.`,
    run.parent && "The budgets of its ancestors bind it too.",
  ];
  return h("div", { class: "stack padded" },
    h("div", { class: "gauges" },
      MEASURES.map(([name, text, format]) => gauge(text, run.usage[name], limits?.[name], format))),
    remarks.filter(Boolean).map((text) => h("p", {}, text)),
    h("div", { class: "buttons" }, !hasEnded(run) && command("Change the budget", () => setBudget(run, limits))));
}

function gauge(text, spent, limit, format) {
  const share = limit == null ? 0 : amount(limit) ? Math.min(amount(spent) / amount(limit), 1) : 1;
  return h("div", { class: `gauge ${share >= 1 ? "bad" : share >= 0.8 ? "warn" : "good"}` },
    h("h3", { class: "label" }, text),
    h("p", {}, h("b", {}, format(spent)), quiet(limit == null ? " no limit" : ` of ${format(limit)}`)),
    h("div", { class: "meter" }, h("i", { style: `width: ${100 * share}%` })));
}
