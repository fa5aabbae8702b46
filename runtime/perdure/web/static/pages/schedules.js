// The schedules, with their commands.

import { get, postTo } from "../kit/api.js";
import { dialog, notice } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { amount } from "../kit/json.js";
import { refresh } from "../kit/live.js";
import { link, runLink } from "../kit/route.js";
import { badge, code, command, empty, quiet, table, when } from "../kit/widgets.js";
import { counted } from "../kit/words.js";
import { noWorker } from "./table.js";

export async function schedulesPage() {
  const schedules = await get("schedules");
  const columns = [
    ["Schedule", ({ id, reason }) => [
      h("a", { class: "id", href: link("runs", { tag: `schedule=${id}` }), title: "Its runs", "data-item": true }, id),
      reason && h("p", { class: "error" }, reason.message),
    ], "subject"],
    ["Agent", ({ agent }) => [agent, " ", noWorker(agent)]],
    ["Ticks", timing],
    ["Next", next],
    ["Skipped", ({ skipped }) => skipped > 0 && `${counted(skipped, "tick")} skipped`, "figure"],
    ["", (schedule) => h("div", { class: "buttons" }, buttons(schedule)), "actions"],
  ];
  const content = [
    h("div", { class: "heading" }, h("h1", {}, "Schedules")),
    h("section", { class: "card flush" }, schedules.length
      ? table(columns, schedules, ({ id }) => id)
      : empty("No schedules", "Those that the application defines appear here.")),
  ];
  return { title: "Schedules", content };
}

function timing({ cron, zone, every }) {
  if (every == null) return [code(cron), " ", quiet(zone)];
  const units = [["day", 86_400], ["hour", 3600], ["minute", 60]];
  const [unit, seconds] = units.find(([, each]) => amount(every) % each === 0) ?? ["second", 1];
  return `Every ${counted(amount(every) / seconds, unit).replace(/^1 /, "")}`;
}

function next({ paused, next_at }) {
  if (paused) return badge("paused");
  return Date.parse(next_at) < Date.now() - 60_000 ? [h("span", { class: "badge warn" }, "Overdue"), " ", when(next_at)] : when(next_at);
}

function buttons(schedule) {
  return [
    command("Run now", () => runNow(schedule)),
    schedule.paused
      ? command("Resume", () => give("resume", schedule, "Resume", "It goes on from its next tick. Those that came during the pause are not caught up.", "Resumed"))
      : command("Pause", () => give("pause", schedule, "Pause", "No tick starts a run until it is resumed. Runs that have started go on.", "Paused")),
    command("Delete", () => give("delete", schedule, "Delete", "Its runs stay. An application that defines it at start-up will make it again.", "Deleted"), "risky"),
  ];
}

function give(name, { id }, verb, what, done) {
  async function submit() {
    await postTo(`schedule/${name}`, id, {}).finally(refresh);
    notice(`${done} the schedule ${id}.`);
  }
  dialog({ title: `${verb} ${id}?`, content: h("p", {}, what), verb, danger: name === "delete", submit });
}

function runNow({ id }) {
  // One id for the dialog, so that a second try after a lost answer starts no second run.
  const run_id = `${id}@${new Date().toISOString().slice(0, 19)}Z-${crypto.getRandomValues(new Uint32Array(1))[0].toString(16)}`;
  const submit = async () => location.assign(runLink((await postTo("schedule/run_now", id, { run_id })).run_id));
  const content = h("p", {}, "This starts one run beside the ticks, even if an earlier one has not ended.");
  dialog({ title: `Run ${id} now?`, content, verb: "Run now", submit });
}
