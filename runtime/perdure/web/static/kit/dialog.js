// Dialogs and notices. They stand outside the page, so no update moves them or changes what they are about.

import { h, show } from "./dom.js";
import { recoverFocus } from "./place.js";
import { advice } from "./words.js";

const NOTICE_MS = 8000;
const UNREAD_MS = 600; // A tap that comes sooner is the second half of a double tap.

// A dialog belongs to the page that opened it.
addEventListener("hashchange", () => document.querySelectorAll("dialog").forEach((box) => box.close()));

/** `submit` is async. If it throws, the dialog stays open with the message and all that was typed. */
export function dialog({ title, content, verb, danger, submit }) {
  const heading = h("h2", { id: "dialog-title", tabindex: -1 }, title);
  const problem = h("p", { class: "error", role: "alert" });
  const confirm = submit && h("button", { class: `button ${danger ? "danger" : "primary"}` }, verb);
  const close = h("button", { class: "button", type: "button", onclick: () => box.close() }, "Close");
  let typed = false;

  function complain(message) {
    if (!box.open) return notice(message, "bad");
    show(problem, advice(message));
    problem.scrollIntoView({ block: "nearest" });
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.disabled) return;
    const focused = document.activeElement;
    confirm.disabled = true;
    try {
      await submit();
      box.close();
    } catch (error) {
      complain(error.message);
    }
    confirm.disabled = false;
    if (box.open) focused.focus({ preventScroll: true });
  }

  function oncancel(event) {
    if (!typed) return;
    event.preventDefault();
    complain("To discard what you have entered, press Close.");
  }

  function onkeydown(event) {
    if (event.key === "Escape") oncancel(event); // A browser lets `cancel` be prevented only once.
    if (event.key !== "Enter") return;
    if (event.repeat) event.preventDefault(); // The key that opened the dialog must not also confirm it.
    else if (submit && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  function onclose() {
    box.remove();
    recoverFocus();
  }

  const form = h("form", { class: "unread", onsubmit, oninput: () => void (typed = true) },
    heading,
    h("div", { class: "stack" }, content),
    problem,
    h("footer", {}, close, confirm));
  const box = h("dialog", { "aria-labelledby": "dialog-title", oncancel, onkeydown, onclose }, form);
  document.body.append(box);
  box.showModal();
  setTimeout(() => form.classList.remove("unread"), UNREAD_MS);
  // A long one is read from its top, wherever its first field is.
  const long = box.scrollHeight > box.clientHeight;
  (long ? heading : (form.querySelector("input, select, textarea") ?? close)).focus();
  box.scrollTop = 0;
}

export function notice(text, tone = "good") {
  const shown = h("p", { class: `notice ${tone}` }, advice(text));
  document.getElementById("notices").append(shown);
  setTimeout(() => shown.remove(), NOTICE_MS);
}
