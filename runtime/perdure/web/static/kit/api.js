// The JSON API. Addresses are relative, so that it works under any prefix.

import { parse } from "./json.js";
import { recall, remember } from "./keep.js";

const PATIENCE_MS = 60_000;
const KEPT_MS = 30_000;

/** `by`, `roles`, `tags`, `title`, `read_only` and `workers`, as of the last update. */
export const session = {};

/** Whether the viewer has the role that a request or an approval names, if it names one. */
export const mayDecide = ({ approvers }) => approvers == null || session.roles.includes(approvers);

// The token leaves the address at once, so that it is in no link that someone copies.
const given = new URLSearchParams(location.search).get("token");
if (given) history.replaceState(null, "", location.pathname + location.hash);
let offered = /^[\w.~-]+$/.test(given ?? "") ? given : null;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.passing = status === 0 || status >= 500;
  }
}

async function request(path, parameters, options = {}) {
  const query = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value != null).map((value) => [name, value]));
  const token = offered ?? recall("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, headers }).catch(lost);
  if (response.ok) {
    if (token && token === offered) remember("token", token);
    return response;
  }
  if (response.status === 401 && token) {
    // A wrong token must not stay in the way of a right one, or of the host application's own sign-in.
    if (token === offered) offered = null;
    else if (token === recall("token")) remember("token", null);
  }
  const answer = await response.json().catch(() => null);
  throw new Refusal(response.status, answer?.error?.message ?? `The server answered ${response.status}.`);
}

function lost() {
  throw new Refusal(0, "The inspector's server does not answer.");
}

const answerOf = async (response) => parse(await response.text().catch(lost));

export function get(path, parameters = {}) {
  return request(path, parameters, { signal: AbortSignal.timeout(PATIENCE_MS) }).then(answerOf);
}

const answers = new Map();

/** `get`, for what is made from a run's whole history: it asks again only when the answer may differ.
 *
 * `besides` is whatever else the answer depends on.
 */
export async function ofHistory(path, run, parameters = {}, besides = null) {
  const key = JSON.stringify([path, run.id, parameters]);
  const version = JSON.stringify([run.seq, run.created_at, session.workers, besides]);
  for (const [each, { expires }] of answers) if (expires < Date.now()) answers.delete(each);
  if (answers.get(key)?.version === version) return answers.get(key).answer;
  const answer = await get(path, { id: run.id, ...parameters });
  answers.set(key, { version, answer, expires: Date.now() + KEPT_MS });
  return answer;
}

export const post = (command, id, fields) => postTo(`run/${command}`, id, fields);

export function postTo(path, id, fields) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
  return request(path, { id }, options).then(answerOf);
}

export const bytes = async (path, parameters) => (await request(path, parameters)).blob();

/** Resolves when the run has an event past `after`. Rejects if the stream ends first. */
export async function nextEvent(id, after, signal) {
  const response = await request("run/stream", { id, after }, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; !/^id:/m.test(text); ) {
    const { value, done } = await reader.read();
    if (done) lost();
    text += value;
  }
}
