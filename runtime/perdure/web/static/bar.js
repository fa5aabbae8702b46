// The bar at the top of every page.

import { showKeys } from "./keyboard.js";
import { get, session } from "./kit/api.js";
import { h } from "./kit/dom.js";
import { recall, remember } from "./kit/keep.js";
import { link, runLink } from "./kit/route.js";
import { counted } from "./kit/words.js";

const root = document.documentElement;
root.dataset.theme = recall("theme") ?? "";

export function bar({ page, parameters }, inbox) {
  const waiting = inbox ? inbox.requests.length + inbox.parked.length + inbox.in_doubt.length : 0;
  const tab = (name, current, ...label) => h("a", { href: link(name), "aria-current": current && "page" }, label);
  return h("div", { class: "bar" },
    h("a", { class: "brand", href: link("overview"), "aria-label": "Perdure" },
      h("img", { src: "static/icon.svg", alt: "" }),
      h("span", { class: "wide" }, "Perdure")),
    h("nav", { "aria-label": "Pages" },
      tab("overview", page === "overview", "Overview"),
      tab("runs", page === "runs" || page === "run", "Runs"),
      tab("inbox", page === "inbox", "Inbox ",
        waiting > 0 && h("span", { class: "count", title: "What waits for a person, not counting failed runs" }, waiting, inbox.more && "+")),
      tab("schedules", page === "schedules", "Schedules")),
    search(parameters.get("search")),
    h("span", { class: "source wide", title: session.title }, session.title),
    session.read_only && h("span", { class: "tag" }, "Read-only"),
    session.workers && workers(session.workers),
    h("span", { class: "who quiet wide", title: "Your commands are recorded under this name" }, session.by),
    h("button", { class: "icon wide", "aria-label": "Keyboard shortcuts", onclick: showKeys }, "?"),
    h("button", { class: "icon theme", "aria-label": "Switch between light and dark", onclick: switchTheme }));
}

/** A run's whole id opens that run. Anything else lists the runs that match. */
function search(value) {
  async function onsubmit(event) {
    event.preventDefault();
    const text = new FormData(event.target).get("search").trim();
    const isRun = text && (await get("run/budget", { id: text }).then(() => true, () => false));
    event.target.reset();
    document.activeElement.blur();
    location.assign(isRun ? runLink(text) : link("runs", text ? { search: text } : {}));
  }
  const placeholder = "Search runs";
  return h("form", { class: "search", role: "search", onsubmit },
    h("input", { name: "search", type: "search", value, placeholder, title: "By id, tag or input", "aria-label": "Search", autocapitalize: "off" }));
}

function workers(all) {
  const where = ({ host, pid }) => (host ? `${host} (pid ${pid}): ` : "");
  const title = all.map((worker) => where(worker) + worker.agents.join(", ")).join("\n");
  return h("span", { class: `workers ${all.length ? "good" : "warn"}`, title },
    all.length ? counted(all.length, "worker") : "No worker");
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const [system, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
  root.dataset.theme = (root.dataset.theme || system) === system ? other : "";
  remember("theme", root.dataset.theme);
}
