// What only a person can settle: approvals, questions and unknown outcomes.

import { h } from "../kit/dom.js";
import { field, fields } from "../kit/fields.js";
import { record } from "../kit/values.js";
import { code, when } from "../kit/widgets.js";
import { give } from "./give.js";

const noteField = (hint) => field("Note", { type: "string" }, { hint });
const about = (runId, ...words) => h("p", { class: "quiet" }, "Run ", code(runId), ". ", words);

/** A verdict is about the attempt that the person saw. The server refuses it if a later one has been made. */
const attemptOf = (effect) => ({ effect_id: effect.id, attempt: effect.attempts });
const sent = (effect) => h("p", {}, `This is about attempt ${effect.attempts}, sent `, when(effect.started_at), ".");

export function approve(request, { edit = false } = {}) {
  const edits = edit ? fields(request.schema, request.arguments) : null;
  const note = noteField("Optional. It is kept with your name.");
  give("approve", request.run_id, {
    title: `${edit ? "Edit and approve" : "Approve"} ${request.tool}`,
    content: [
      about(request.run_id, "The call goes out with these arguments."),
      edits?.node ?? record(request.arguments),
      note.node,
    ],
    verb: "Approve",
    body: () => ({ request_id: request.id, note: note.read(), arguments: edits?.read() }),
  });
}

export function deny(request) {
  const note = noteField("Optional. The agent is told it.");
  give("deny", request.run_id, {
    title: `Deny ${request.tool}`,
    content: [about(request.run_id, "The call will not go out."), record(request.arguments), note.node],
    verb: "Deny",
    danger: true,
    body: () => ({ request_id: request.id, note: note.read() }),
  });
}

export function revoke(runId, effect) {
  const note = noteField("Optional. The agent is told it.");
  give("revoke", runId, {
    title: `Revoke the approval of ${effect.tool}`,
    content: [about(runId, "The call has not gone out yet, and then will not."), record(effect.arguments), note.node],
    verb: "Revoke",
    danger: true,
    body: () => ({ request_id: effect.approval.request_id, note: note.read() }),
  });
}

/** Room for several lines, if the answer is text. */
const prose = ({ anyOf, ...schema }) => (anyOf ? { ...schema, anyOf: anyOf.map(prose) } : { format: "text", ...schema });

export function answer(request) {
  const { schema } = request;
  const form = schema.properties ? fields(schema) : field("Answer", prose(schema), { required: true });
  give("answer", request.run_id, {
    title: "Answer",
    content: [
      about(request.run_id),
      h("p", { class: "question" }, request.question),
      request.details != null && record(request.details),
      form.node,
    ],
    verb: "Answer",
    body: () => ({ request_id: request.id, value: form.read() }),
  });
}

/** `problem` is what was wrong with the result that the call has now, if it has one. */
export function resolveApplied(runId, effect, problem) {
  const hint = 'What the tool would have returned, as JSON of the type that it declares: text in "double quotes",'
    + " and null only if it returns nothing.";
  const result = field("Result", {}, { required: true, hint });
  give("resolve", runId, {
    title: `${effect.tool} happened`,
    content: [
      about(runId, "It takes this result, and does not call again."),
      sent(effect),
      record(effect.arguments),
      problem && h("p", { class: "callout warn" }, problem),
      result.node,
    ],
    verb: "Resolve",
    body: () => ({ ...attemptOf(effect), result: result.read() }),
  });
}

export function resolveUnapplied(runId, effect) {
  give("resolve", runId, {
    title: `${effect.tool} did not happen`,
    content: [
      about(runId, "Unless it has ended, it calls again with the same key."),
      sent(effect),
      record(effect.arguments),
      h("p", { class: "callout warn" }, "Check at the destination first. If it did happen, it will happen twice."),
    ],
    verb: "Resolve",
    danger: true,
    body: () => ({ ...attemptOf(effect), applied: false }),
  });
}
