// Commands to a whole run.

import { h } from "../kit/dom.js";
import { checkbox, field } from "../kit/fields.js";
import { advice } from "../kit/words.js";
import { give } from "./give.js";

const TEXT = { type: "string" };

const callout = (text) => ({ node: h("p", { class: "callout warn" }, text) });

function steer(command, run, verb, done, effect, { form = [], ...more } = {}) {
  const content = [h("p", {}, effect), form.map((each) => each?.node)];
  give(command, run.id, { title: `${verb} ${run.id}`, content, verb, done, ...more });
}

export const pause = (run) =>
  steer("pause", run, "Pause", "Paused.", "No new call or step starts until you resume. Calls in flight finish.");

export const resume = (run) => steer("resume", run, "Resume", "Resumed.", "The run goes on from where it paused.");

/** `doubtful` is whether it has a write of unknown outcome. */
export function cancel(run, doubtful) {
  const reason = field("Reason", TEXT, { hint: "Optional." });
  const effect = "The run ends for good, and so do its attached children. Writes in flight finish, and none is undone.";
  const warning = "A write's outcome is unknown. Once the run is cancelled, the inbox no longer asks about it.";
  steer("cancel", run, "Cancel run", "Cancelled.", effect, {
    form: [doubtful && callout(warning), reason],
    danger: true,
    body: () => ({ reason: reason.read() }),
  });
}

export function redrive(run) {
  const offered = run.reason?.code === "diverged" || run.reason?.message.endsWith("(accept_divergence=True).");
  const accept = offered ? checkbox("Accept the divergence, and let new writes go out") : null;
  steer("redrive", run, "Redrive", "Redriven.", "The run goes on from its step. What succeeded does not run again.", {
    form: [accept && callout(advice(run.reason.message)), accept],
    body: () => ({ accept_divergence: accept?.read() }),
  });
}

export function send(run) {
  const name = field("Name", TEXT, { required: true, hint: run.reason?.code === "signal" && run.reason.message });
  const payload = field("Payload", {}, { hint: "Optional, as JSON." });
  // One id for the dialog, so that a second try after a lost answer delivers no second signal.
  const message_id = `inspector-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  steer("send", run, "Send", "Sent.", "The run keeps the signal until a step receives it.", {
    title: `Send a signal to ${run.id}`,
    form: [name, payload],
    body: () => ({ name: name.read(), payload: payload.read(), message_id }),
  });
}

export function setBudget(run, budget) {
  const limits = [
    ["steps", "Steps", "integer"],
    ["tool_calls", "Tool calls", "integer"],
    ["tokens", "Tokens", "integer"],
    ["cost_usd", "Cost in US dollars", "number"],
    ["deadline", "Deadline", "string", "With a time zone, such as 2030-01-31T18:00:00Z."],
  ].map(([name, text, type, hint]) => {
    const initial = budget?.[name] ?? undefined;
    const { node, read } = field(text, { type, blank: null }, { initial, hint });
    return { node, entry: (typed = read()) => [name, typed === undefined ? initial : typed === "" ? null : typed] };
  });
  steer("set_budget", run, "Set budget", "Set the budget.", "Each is a total, and a blank is no limit.", {
    title: `Budget of ${run.id}`,
    form: limits,
    body: () => Object.fromEntries(limits.map((limit) => limit.entry())),
  });
}

export function fork(run, checkpoint, initial) {
  const state = field("State", {}, { initial, hint: "As JSON. Edit it to try something else." });
  const id = field("New run's id", TEXT, { hint: "Optional." });
  const repeat = checkbox("Repeat writes that the original has made. They will happen twice.");
  const effect = `A new run starts from checkpoint ${checkpoint.id}, at step ${checkpoint.next_step}.`
    + " It reuses the writes that the original made after that, and the original stays as it is.";
  steer("fork", run, "Fork", "Forked.", effect, {
    form: [state, id, repeat],
    body: () => ({
      checkpoint_id: checkpoint.id,
      state: state.read(),
      run_id: id.read(),
      effects: repeat.read() ? "repeat" : "reuse",
    }),
  });
}
