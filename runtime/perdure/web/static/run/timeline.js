// Steps, calls, waits, crashes and restarts, drawn against time.

import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { empty, stretches } from "../kit/widgets.js";
import { advice, clock, duration, exact, tone } from "../kit/words.js";
import { scale } from "./scale.js";

const EVENTS = 500;
const LONGEST_CALL_MS = 600_000; // One that seems longer has probably outlived its worker.
const MOST_LABELLED_FOLDS = 6;
const KINDS = { step: "Step", call: "Call", wait: "Wait", doubt: "Outcome unknown" };
const UNFINISHED = { step: "not finished", call: "in flight", wait: "waiting", doubt: "unknown" };
const OUTCOMES = { reused: "reused, not sent again", deduplicated: "made by another call, not sent again" };
const MARKS = {
  "actor.crashed": ["Crashed", "bad"],
  "actor.restarted": ["Restarted", "good"],
  "run.recovered": ["Process died", "bad"],
  "run.redriven": ["Redriven", "good"],
  "run.interrupted": ["Interrupted", "warn"],
  "run.paused": ["Paused", "plain"],
  "run.resumed": ["Resumed", "good"],
  "run.parked": ["Parked", "warn"],
  "run.migrated": ["Migrated", "plain"],
  "rollback.started": ["Rollback", "warn"],
  "signal.rejected": ["Signal rejected", "bad"],
  "run.cancelling": ["Told to cancel", "plain"],
  "run.cancelled": ["Cancelled", "plain"],
  "run.failed": ["Failed", "bad"],
};

export async function timeline(run, parameters) {
  const drawn = await get("run/timeline", { id: run.id, after: parameters.get("after"), limit: EVENTS });
  if (!drawn.spans.length) return empty("Nothing to draw", "The run has no events here.");
  const times = (moments) => moments.filter(Boolean).map(Date.parse);
  const known = times([...drawn.spans.flatMap((span) => [span.start, span.end]), ...drawn.marks.map((m) => m.at)]);
  const edge = Math.max(...known, drawn.until ? Date.parse(drawn.until) : Date.now());
  const spans = drawn.spans.map((span) => ({
    ...span,
    start: Date.parse(span.start),
    end: span.end ? Date.parse(span.end) : edge,
    open: !span.end,
    aside: /^(by|for) /.test(span.detail) && span.detail,
  }));
  const calls = spans.filter(({ kind, start, end }) => kind === "call" && end - start < LONGEST_CALL_MS);
  const axis = scale([...known, edge], calls);
  const rows = [
    ...[...Map.groupBy(spans, (span) => span.row).values()].map((row) => [row[0].seq, spanRow(row, axis)]),
    ...drawn.marks.map((mark) => [mark.seq - 0.5, markRow(mark, axis)]),
  ];
  return [
    h("div", { class: `timeline ${drawn.until ? "" : "live"}`, tabindex: !drawn.until && 0 },
      h("div", {},
        ruler(axis, drawn.until),
        h("ol", {}, rows.sort(([a], [b]) => a - b).map(([, row]) => row)))),
    h("p", { class: "legend" },
      Object.entries(KINDS).map(([kind, text]) => h("span", {}, h("i", { class: `span ${kind}` }), text)),
      axis.folds.length > 0 && h("span", {}, h("i", { class: "crease" }), "Quiet time, drawn short")),
    stretches(drawn.first, drawn.last, drawn.seq, EVENTS),
  ];
}

const between = (axis, start, end) => `left: ${axis.at(start)}%; width: ${axis.at(end) - axis.at(start)}%`;

function line(key, kind, name, axis, shapes, note) {
  const creases = axis.folds.slice(-MOST_LABELLED_FOLDS).map(({ start, end }) =>
    h("i", { class: "crease", style: between(axis, start, end) }));
  return h("li", { key, class: `line ${kind}` },
    h("span", { class: "what", title: name }, name),
    h("span", { class: "track", "aria-hidden": "true" }, creases, shapes),
    h("span", { class: "how", title: note }, note));
}

function ruler(axis, until) {
  const labels = axis.folds.length <= MOST_LABELLED_FOLDS && axis.folds.map(({ start, end, length }) =>
    h("span", { class: "folded", style: between(axis, start, end) }, duration(length)));
  return h("div", { class: "line ruler" },
    h("span", { class: "what", title: exact(axis.start) }, `From ${clock(axis.start)}`),
    h("span", { class: "track" }, labels),
    h("span", { class: "how" }, `${duration(axis.end - axis.start)} ${until ? "in all" : "so far"}`));
}

function spanRow(spans, axis) {
  const [first, last] = [spans[0], spans.at(-1)];
  const shapes = spans.map((span) => h("i", {
    class: `span ${span.kind} ${tone(span.outcome)} ${span.open ? "open" : ""}`,
    style: between(axis, span.start, span.end),
    title: [KINDS[span.kind], duration(span.end - span.start), span.outcome, span.detail].filter(Boolean).join(" · "),
  }));
  const attempts = spans.filter((span) => span.kind === "call").length;
  const outcome = (span) => (span.open ? UNFINISHED[span.kind] : (OUTCOMES[span.outcome] ?? span.outcome));
  const note = [
    duration(last.end - first.start),
    attempts > 1 && `${attempts} attempts`,
    ...spans.map((span) => span.aside && `${outcome(span)} ${span.aside}`),
    !last.aside && !["completed", "succeeded"].includes(last.outcome) && outcome(last),
  ];
  const kind = first.kind === "step" ? "visit" : "operation";
  return line(first.row, kind, first.name || "(step)", axis, shapes, note.filter(Boolean).join(" · "));
}

function markRow(mark, axis) {
  const [name, style] = MARKS[mark.kind] ?? [mark.kind, "plain"];
  const pin = h("i", { class: "pin", style: `left: ${axis.at(Date.parse(mark.at))}%`, title: exact(mark.at) });
  return line(mark.seq, `mark ${style}`, name, axis, pin, mark.detail && advice(mark.detail));
}
