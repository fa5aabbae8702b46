// The run's files. A stored one downloads as plain bytes, and the location of any other is only text.

import { bytes } from "../kit/api.js";
import { notice } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { code, empty, latest, table } from "../kit/widgets.js";
import { size } from "../kit/words.js";

export async function artifacts(run, parameters) {
  const [all, earlier] = await latest("run/artifacts", run, parameters);
  if (!all.length) return empty("No artifacts", "What steps add to ctx.artifacts appears here at each checkpoint.");
  const content = (artifact) => isStored(artifact)
    ? h("button", { class: "button", "data-item": true, onclick: () => download(run, artifact) }, "Download")
    : code(artifact.location);
  const columns = [
    ["Name", (artifact) => artifact.name ?? artifact.id, "subject"],
    ["Id", (artifact) => code(artifact.id)],
    ["Type", (artifact) => artifact.type],
    ["Size", (artifact) => artifact.size != null && size(artifact.size), "figure"],
    ["SHA-256", ({ sha256 }) => sha256 && h("code", { title: sha256 }, sha256.slice(0, 12)), "wide"],
    ["Content", content],
  ];
  return [earlier, table(columns, all, (artifact) => artifact.id)];
}

export const isStored = (artifact) => artifact.location.startsWith("perdure:");

export async function download(run, artifact) {
  try {
    const href = URL.createObjectURL(await bytes("run/artifact", { id: run.id, artifact: artifact.id }));
    h("a", { href, download: artifact.name ?? artifact.id }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    notice(error.message, "bad");
  }
}
