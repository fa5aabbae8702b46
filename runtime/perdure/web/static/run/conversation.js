// The run's messages, as plain text: Markdown from a model could load a picture or dress up a link.

import { get, ofHistory } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { record, signature, value } from "../kit/values.js";
import { badge, code, empty, latest, quiet } from "../kit/widgets.js";
import { hasEnded, MODEL_REPLY, progress, size } from "../kit/words.js";
import { download, isStored } from "./artifacts.js";

const MOST_CALLS = 50;

export async function conversation(run, parameters) {
  const [[messages, earlier], summaries, calls] = await Promise.all([
    latest("run/messages", run, parameters),
    get("run/summaries", { id: run.id, start: -3 }),
    callsSinceCheckpoint(run),
  ]);
  if (!messages.length && !calls.some((call) => call.tool === MODEL_REPLY)) {
    return empty("No messages", "What steps add to ctx.messages appears here at each checkpoint.");
  }
  return [earlier, h("div", { class: "conversation stack padded" },
    summaries.map(summary),
    messages.map((each) => message(run, each)),
    calls.length > 0 && h("section", { class: "turn stack", "aria-label": "The unfinished turn" },
      h("h3", { class: "label" }, hasEnded(run) ? "The turn that did not finish" : "The turn in progress"),
      calls.map((call) => unfinished(run, call))))];
}

/** A turn's messages are stored only with its checkpoint. Until then the ledger is all there is of it. */
async function callsSinceCheckpoint(run) {
  const [[checkpoint], effects] = await Promise.all([
    ofHistory("run/checkpoints", run, { start: -1 }),
    ofHistory("run/effects", run, { start: -MOST_CALLS }),
  ]);
  const events = await ofHistory("run/events", run, { after: Math.max(checkpoint.id, run.seq - 500) });
  const ids = new Set(events.map((event) => event.data.id));
  return effects.filter((effect) => ids.has(effect.id));
}

function unfinished(run, call) {
  if (call.tool === MODEL_REPLY && call.result?.role) return message(run, call.result);
  const modelIsAsked = call.tool === MODEL_REPLY;
  return h("article", { class: `message ${modelIsAsked ? "assistant" : "tool"}` },
    h("p", {}, badge(progress(call)), " ", modelIsAsked ? "The model's reply" : signature(call.tool, call.arguments)),
    modelIsAsked && call.output.length > 0 && h("p", { class: "said" }, call.output.join("")),
    call.status === "succeeded" && value(call.result));
}

function summary({ text, start, stop }) {
  return h("details", { class: "summary" },
    h("summary", {}, `Summary of messages ${start + 1} to ${stop}`),
    h("p", { class: "said" }, text));
}

function message(run, { role, name, content, tool_calls: calls = [], attachments = [] }) {
  return h("article", { class: `message ${role}` },
    h("h3", { class: "label" }, role, name && [" ", quiet(name)]),
    content && h("p", { class: "said" }, content),
    attachments.map((each) => attachment(run, each)),
    calls.map((call) =>
      h("details", {}, h("summary", {}, signature(call.name, call.arguments)), record(call.arguments))));
}

/** Never shown in the page, since a picture or a document can carry a script. */
function attachment(run, artifact) {
  const name = artifact.name ?? artifact.id;
  return h("p", { class: "buttons" },
    isStored(artifact)
      ? h("button", { class: "button attachment", onclick: () => download(run, artifact) }, `Download ${name}`)
      : [name, " ", code(artifact.location)],
    quiet(artifact.type, artifact.size != null && `, ${size(artifact.size)}`));
}
