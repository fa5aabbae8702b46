// The first page: what needs a person, what stands still, and how many runs there are. Each figure is a link.

import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { amount } from "../kit/json.js";
import { link } from "../kit/route.js";
import { empty, quiet, table } from "../kit/widgets.js";
import { STATUSES, counted, dollars, duration, hasEnded, number, tone } from "../kit/words.js";
import { served } from "./table.js";

const UNFINISHED = Object.keys(STATUSES).filter((status) => !hasEnded({ status }));

const sum = (totals, field) => totals.reduce((total, each) => total + amount(each[field]), 0);

export async function overviewPage() {
  const { totals, in_doubt, more_in_doubt, limits } = await get("overview");
  const agents = [...Map.groupBy(totals, (total) => total.agent)];
  const inStatus = (status) => number(sum(totals.filter((total) => total.status === status), "runs"));
  const content = [
    h("div", { class: "heading" }, h("h1", {}, "Overview")),
    agents.map(unserved),
    h("nav", { class: "figures", "aria-label": "Totals" },
      ["needs_attention", "waiting_for_human", "failed"].map((status) =>
        figure(STATUSES[status], inStatus(status), { status }, tone(status))),
      figure("Unknown outcome", number(in_doubt) + (more_in_doubt ? "+" : ""), { in_doubt: true }, "warn"),
      figure("All runs", number(sum(totals, "runs")), {}),
      figure("Known cost", dollars(sum(totals, "cost_usd")), {})),
    section("Agents", agents.length ? agentTable(agents) : empty("No runs yet", "They appear here as soon as they start.")),
    limits.length > 0 && section("Queues and shared limits", limitTable(limits)),
  ];
  return { title: "Overview", content };
}

const section = (title, content) =>
  h("section", { key: title, class: "stack", "aria-label": title },
    h("h2", { class: "label" }, title),
    h("div", { class: "card flush" }, content));

function figure(name, text, filter, style) {
  const urgent = style && text !== "0";
  return h("a", { key: name, class: `card total ${urgent ? `urgent ${style}` : ""}`, href: link("runs", filter) },
    h("b", {}, text), " ", quiet(name));
}

function unserved([agent, totals]) {
  const count = sum(totals.filter((total) => !hasEnded(total)), "runs");
  const href = link("runs", [["agent", agent], ...UNFINISHED.map((status) => ["status", status])]);
  return count > 0 && !served(agent) && h("p", { key: agent, class: "callout warn" },
    h("b", {}, agent), " has ", h("a", { href }, counted(count, "unfinished run")), " and no worker. Start one.");
}

function agentTable(agents) {
  const counts = (agent, totals) => Object.entries(STATUSES).map(([status, text]) => {
    const total = totals.find((each) => each.status === status);
    return total && h("a", { key: status, class: `chip dotted ${tone(status)}`, href: link("runs", { agent, status }) },
      text, " ", h("b", {}, number(total.runs)));
  });
  const toRuns = (agent, text) => h("a", { href: link("runs", { agent }) }, text);
  const columns = [
    ["Agent", ([agent]) => h("a", { class: "id", href: link("runs", { agent }), "data-item": true }, agent), "subject"],
    ["Runs by status", ([agent, totals]) => h("div", { class: "counts" }, counts(agent, totals)), "spread"],
    ["Cost, with children", ([agent, totals]) => sum(totals, "cost_usd") > 0 && toRuns(agent, dollars(sum(totals, "cost_usd"))), "figure"],
  ];
  return table(columns, agents, ([agent]) => agent, "agents");
}

function limitTable(limits) {
  const allows = ({ calls, per, concurrent }) =>
    [concurrent && `${number(concurrent)} at once`, calls && `${number(calls)} in ${duration(amount(per) * 1000)}`].filter(Boolean).join(", ");
  const toRuns = ({ agent }, text, statuses) =>
    agent ? h("a", { href: link("runs", [["agent", agent], ...statuses.map((status) => ["status", status])]) }, text) : text;
  const columns = [
    ["Name", (limit) => h("span", { class: "id" }, limit.name), "subject"],
    ["Allows", allows],
    ["Agent", (limit) => limit.agent],
    ["In use", (limit) => toRuns(limit, `${number(limit.holding)} in use`, UNFINISHED.filter((each) => each !== "created")), "figure"],
    ["In line", (limit) => toRuns(limit, `${number(limit.waiting)} in line`, ["created", "waiting_for_external_event", "running"]), "figure"],
  ];
  return table(columns, limits, (limit) => JSON.stringify([limit.name, limit.agent]));
}
