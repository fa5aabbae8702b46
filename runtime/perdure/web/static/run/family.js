// The runs that this one spawned, and those forked from it.

import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { link } from "../kit/route.js";
import { empty, pager } from "../kit/widgets.js";
import { runTable } from "../pages/table.js";

export async function family(run) {
  const sections = await Promise.all([
    relatives("Children", { parent: run.id }),
    relatives("Forks", { forked_from: run.id }),
  ]);
  return sections.some(Boolean) ? sections : empty("No children or forks", "It has spawned no run, and has no fork.");
}

async function relatives(title, filter) {
  const { items, cursor } = await get("runs", { ...filter, limit: 20 });
  return items.length > 0 && h("section", { key: title, "aria-label": title },
    h("h2", { class: "padded" }, title),
    runTable(items),
    pager(cursor && h("a", { class: "button", href: link("runs", filter) }, "Show all")));
}
