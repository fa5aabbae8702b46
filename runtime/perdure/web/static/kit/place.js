// Keeps the reader's place while the page changes under them.

const items = () => [...document.querySelectorAll("main [data-item]")];

/** The element of the page that last had the focus, and which item it was in. */
let last = null;

document.addEventListener("focusin", ({ target }) => {
  if (target.closest("dialog")) return;
  last = target.closest("main") && { target, index: items().findLastIndex((item) => item.contains(target)) };
});
// Whoever clicks on nothing has put the focus away on purpose.
document.addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("dialog, main")) last = null;
});

/** If the focused element has moved or gone, focus it again, or else the item that has taken its place. */
export function recoverFocus() {
  if (!last || document.activeElement !== document.body || document.querySelector("dialog[open]")) return;
  const all = items();
  const heir = all[Math.min(last.index, all.length - 1)] ?? document.querySelector("main");
  (last.target.isConnected ? last.target : heir).focus({ preventScroll: true });
}

/** Scrolls a row of tabs sideways to its current one. */
export function revealTab() {
  const tab = document.querySelector(".tabs [aria-current]");
  if (!tab) return;
  const [own, row] = [tab, tab.parentElement].map((each) => each.getBoundingClientRect());
  if (own.left < row.left || own.right > row.right) {
    tab.parentElement.scrollLeft += own.left - row.left - (row.width - own.width) / 2;
  }
}
