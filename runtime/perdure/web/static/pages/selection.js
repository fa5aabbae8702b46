// Choosing several runs, and redriving or cancelling them one by one.

import { post } from "../kit/api.js";
import { dialog } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { refresh } from "../kit/live.js";
import { badge, command, quiet, toRun } from "../kit/widgets.js";
import { advice, counted } from "../kit/words.js";

/** Runs by id. One stays chosen when an update moves it off the page, and the dialog names them all. */
const chosen = new Map();

addEventListener("hashchange", () => choose([...chosen.values()], false));

function choose(runs, on) {
  for (const run of runs) on ? chosen.set(run.id, run) : chosen.delete(run.id);
  // A box that has been clicked no longer follows its attribute.
  for (const box of document.querySelectorAll("input[name=run]")) box.checked = chosen.has(box.value);
  refresh();
}

export function selectionColumn(runs) {
  for (const run of runs) if (chosen.has(run.id)) chosen.set(run.id, run);
  const box = (run) => h("label", {}, h("input", {
    type: "checkbox",
    name: "run",
    value: run.id,
    "aria-label": `Select ${run.id}`,
    checked: chosen.has(run.id),
    onchange: (event) => choose([run], event.target.checked),
  }));
  return ["", box, "pick"];
}

/** `runs` are those on the page. */
export function selectionBar(runs) {
  const cancelling = "No new call starts, and attached children are cancelled too. This cannot be undone.";
  const redriving = "Each goes on from its step. What succeeded does not run again.";
  return chosen.size > 0 && h("div", { class: "selection card buttons", role: "toolbar", "aria-label": "Selected runs" },
    h("b", {}, `${chosen.size} selected`),
    command("All shown", () => choose(runs, true)),
    command("Clear", () => choose([...chosen.values()], false)),
    command("Redrive", () => giveAll("redrive", "Redrive", redriving), "primary"),
    command("Cancel", () => giveAll("cancel", "Cancel", cancelling), "risky"));
}

function giveAll(name, verb, what) {
  const runs = [...chosen.values()];
  const action = `${verb} ${counted(runs.length, "run")}`;
  async function submit() {
    const outcomes = [];
    for (const run of runs) outcomes.push(await outcomeOf(name, run));
    choose(runs, false);
    dialog({ title: `${action}: outcomes`, content: list(runs, (_, index) => outcomes[index]) });
  }
  const content = [h("p", {}, what), list(runs, (run) => badge(run.status))];
  dialog({ title: `${action}?`, content, verb: action, danger: name === "cancel", submit });
}

async function outcomeOf(name, run) {
  const said = (style, word, message) => [h("span", { class: `badge ${style}` }, word), quiet(advice(message))];
  try {
    const { outcome, message, worker } = await post(name, run.id, {});
    if (outcome === "no_effect") return said("bad", "No effect", message);
    if (!worker && name === "redrive") return said("warn", "Stored", `${message} No worker is up for this agent.`);
    return outcome === "done" ? said("good", "Done", message) : said("warn", "Stored", message);
  } catch (error) {
    if (!error.passing) return said("bad", "Refused", error.message);
    return said("warn", "Not known", `${error.message} The command may have been stored: look at the run.`);
  }
}

const list = (runs, detail) =>
  h("ul", { class: "outcomes" }, runs.map((run, index) => h("li", {}, toRun(run.id), detail(run, index))));
