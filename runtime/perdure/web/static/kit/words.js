// Names, amounts and times as people read them.

import { amount } from "./json.js";

export const STATUSES = {
  needs_attention: "Needs attention",
  waiting_for_human: "Waiting for a person",
  waiting_for_external_event: "Waiting",
  running: "Running",
  created: "Queued",
  paused: "Paused",
  failed: "Failed",
  cancelled: "Cancelled",
  completed: "Completed",
};

/** The name in the ledger of a `ModelAgent`'s request to its model. */
export const MODEL_REPLY = "ai.reply";

const TONES = {
  good: "completed succeeded approved answered reconciled resolved supported added reused",
  bad: "failed denied revoked refuted removed",
  warn: "needs_attention unknown expired changed",
  busy: "running started in_progress",
  wait: "waiting_for_human awaits_approval",
};

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].split(" ").includes(word)) ?? "plain";

export const label = (word) => STATUSES[word] ?? word[0].toUpperCase() + word.slice(1).replaceAll("_", " ");

const CALLS = [
  [/, then resolve\('\w+', (attempt=\d+, )?result=[^{}]*$/, ", then resolve it."],
  [/Give its result with resolve\([^()]*\), then/, "Give its result, then"],
  [/ Change it with set_budget\(\)\.$/, ""],
  [/(use )?redrive\(accept_divergence=True\)\.$/, "redrive it and accept the divergence."],
  [/ Use revoke\(\) to take that back\.$/, " Until its call goes out, the approval can be revoked in the run's ledger."],
  [/, or if_exists="reuse" to get that run as it is\.$/, "."],
  [/ See (pending|effects|checkpoints)\(\) for [\w ]+\.$/, ""],
  [/\b(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC\b/g, (text, day, time) => (Date.parse(`${day}T${time}Z`) ? exact(`${day}T${time}Z`) : text)],
];

/** A message from the library, without the Python call that a button makes here, and in the reader's time zone. */
export const advice = (message) => CALLS.reduce((text, [call, words]) => text.replace(call, words), message);

/** How a call stands. Its `status` alone would make a reused write look like a second one, and a denial like a fault. */
export function progress({ status, approval, attempts, reused_from }) {
  if (reused_from && status === "succeeded") return "reused";
  if (status === "compensated") return "undone";
  if (!approval || attempts) return status;
  if (!approval.verdict) return status === "pending" ? "awaits_approval" : status;
  return approval.verdict === "approved" ? status : approval.verdict;
}

/** What became of a request for approval. `validity` goes before the person's note. */
export const decision = ({ verdict, edited, by, note }, validity) =>
  [verdict ?? "awaits a decision", edited && " with edits", by && ` by ${by}`, validity, note && `: ${note}`];

export const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);

export const number = (value) => amount(value).toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function dollars(value) {
  const cost = amount(value);
  if (cost > 0 && cost < 0.001) return `$${cost.toLocaleString("en", { maximumSignificantDigits: 2 })}`;
  return `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${+(bytes / 1000 ** power).toFixed(1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(milliseconds) {
  const units = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]];
  const [unit, length] = units.find(([, each]) => milliseconds >= each) ?? ["ms", 1];
  const count = milliseconds / length;
  return `${count < 10 && length > 1 ? +count.toFixed(1) : Math.round(count)} ${unit}`;
}

export function relative(moment) {
  const ahead = Date.parse(moment) - Date.now();
  if (ahead > 5000) return `in ${duration(Math.round(ahead / 1000) * 1000)}`;
  return ahead > -6e4 ? "just now" : `${duration(-ahead).replace(/\.\d/, "")} ago`;
}

export const exact = (moment) => new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

export const clock = (moment) =>
  new Date(moment).toLocaleTimeString(undefined, { hourCycle: "h23", timeZoneName: "short" });
