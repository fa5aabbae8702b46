// Commands to a whole run.

import { h } from "../kit/dom.js";
import { checkbox, field } from "../kit/fields.js";
import { recent } from "../kit/widgets.js";
import { advice, hasEnded, MODEL_REPLY } from "../kit/words.js";
import { give } from "./give.js";

const TEXT = { type: "string" };

const callout = (text) => ({ node: h("p", { class: "callout warn" }, text) });

function order(command, run, verb, effect, { form = [], ...more } = {}) {
  const content = [h("p", {}, effect), form.map((each) => each?.node)];
  give(command, run.id, { title: `${verb} ${run.id}`, content, verb, ...more });
}

export const pause = (run) =>
  order("pause", run, "Pause", "No new call or step starts until you resume. Calls in flight finish.");

export const resume = (run) => order("resume", run, "Resume", "The run goes on from where it paused.");

/** `doubtful` is whether it has a write of unknown outcome. */
export function cancel(run, doubtful) {
  const reason = field("Reason", TEXT, { hint: "Optional." });
  const effect = "The run ends for good, and so do its attached children. Writes in flight finish, and none is undone.";
  const warning = "A write's outcome is unknown. Cancelling does not settle it: it still has to be resolved.";
  order("cancel", run, "Cancel run", effect, {
    form: [doubtful && callout(warning), reason],
    danger: true,
    body: () => ({ reason: reason.read() }),
  });
}

export function redrive(run) {
  const offered = run.reason?.code === "diverged" || run.reason?.message.endsWith("(accept_divergence=True).");
  const accept = offered ? checkbox("Accept the divergence, and let new writes go out") : null;
  order("redrive", run, "Redrive", "The run goes on from its step. What succeeded does not run again.", {
    form: [accept && callout(advice(run.reason.message)), accept],
    body: () => ({ accept_divergence: accept?.read() }),
  });
}

export function send(run) {
  const waiting = run.reason?.code === "signal" && run.reason.message;
  const awaited = waiting ? waiting.match(/^Waiting for the signal (.*?)( or .*)?\.$/s)?.[1] : undefined;
  const name = field("Name", TEXT, { initial: awaited, required: true, hint: waiting });
  const payload = field("Payload", {}, { hint: 'Optional, as JSON: text goes in "double quotes".' });
  order("send", run, "Send", "The run keeps the signal until a step receives it.", {
    title: `Send a signal to ${run.id}`,
    form: [name, payload],
    body: (message_id) => ({ name: name.read() ?? awaited, payload: payload.read(), message_id }),
  });
}

export function interrupt(run) {
  const payload = field("Payload", {}, { hint: "Optional, as JSON. The agent's interrupt hook is given it." });
  const effect = "The run gives up its step and withdraws the step's open requests. Writes in flight finish."
    + " It goes on where its agent's interrupt hook says, or pauses if there is none.";
  order("interrupt", run, "Interrupt", effect, { form: [payload], danger: true, body: () => ({ payload: payload.read() }) });
}

export function steer(run) {
  const text = field("Message", { ...TEXT, format: "text" }, { required: true });
  const effect = "The model sees this as a user's message in its next request. Running calls and children go on."
    + " Approvals, and writes that have not gone out, are withdrawn.";
  order("steer", run, "Steer", effect, { form: [text], body: (message_id) => ({ text: text.read(), message_id }) });
}

/** Only a `ModelAgent` listens to steering. The server may not have its code, so it is known by its record. */
export const maySteer = async (run) =>
  !hasEnded(run) && ["turn", "listen"].includes(run.step)
  && Boolean(await recent(run, "effect.opened", ({ name }) => name === MODEL_REPLY));

/** To a checkpoint, or else to the input. */
export function rollback(run, checkpoint) {
  const effect = `The writes made ${checkpoint ? `after checkpoint ${checkpoint.id}` : "since the run began"} are undone,`
    + ` newest first, and the state goes back to then. The run ${hasEnded(run) ? `stays ${run.status}` : "is left paused"}.`;
  order("rollback", run, "Roll back", effect, {
    form: [callout("Only a write whose tool has a compensation is undone. The others stand, and so do those of children.")],
    danger: true,
    body: () => ({ to: checkpoint?.id }),
  });
}

export const mayRollBack = (run) => !["created", "running"].includes(run.status);

export function setBudget(run, budget) {
  const limits = [
    ["steps", "Steps", "integer"],
    ["tool_calls", "Tool calls", "integer"],
    ["tokens", "Tokens", "integer"],
    ["cost_usd", "Cost in US dollars", "number"],
    ["deadline", "Deadline", "string", "date-time"],
  ].map(([name, text, type, format]) => {
    const initial = budget?.[name] ?? undefined;
    const { node, read } = field(text, { type, format, nullable: true }, { initial });
    return { node, entry: (typed = read()) => [name, typed === undefined ? initial : typed] };
  });
  order("set_budget", run, "Set budget", "Each is a total, and a blank is no limit.", {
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
  order("fork", run, "Fork", effect, {
    form: [state, id, repeat],
    body: () => ({
      checkpoint_id: checkpoint.id,
      state: state.read(),
      run_id: id.read(),
      effects: repeat.read() ? "repeat" : "reuse",
    }),
  });
}
