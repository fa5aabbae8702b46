// Every command is confirmed in a dialog that says what it will do, and the server says what it came to.

import { post } from "../kit/api.js";
import { dialog, notice } from "../kit/dialog.js";
import { refresh } from "../kit/live.js";
import { runLink } from "../kit/route.js";

/** `body(id)` gives the command's fields when the person confirms.
 *
 * `id` changes only once the server has answered, so a second try after a lost answer delivers no second message.
 */
export function give(command, runId, { body = () => ({}), ...looks }) {
  let id = messageId();
  async function submit() {
    const { outcome, message, worker, run_id } = await post(command, runId, body(id)).catch(doubt).finally(refresh);
    id = messageId();
    if (outcome === "no_effect") throw new Error(message);
    const idle = !worker && !["cancel", "pause"].includes(command);
    const text = idle ? `${message} It is stored, but no worker is up for this agent.` : message;
    notice(text, outcome === "done" && !idle ? "good" : "warn");
    if (run_id !== runId) location.assign(runLink(run_id));
  }
  dialog({ ...looks, submit });
}

const messageId = () => `inspector-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

function doubt(error) {
  if (error.passing) error.message += " The command may have been stored: look at the run before you try again.";
  throw error;
}
