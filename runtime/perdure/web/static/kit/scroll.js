// Back and Forward return to where the reader was. The browser cannot do it, since a page's data comes later.

history.scrollRestoration = "manual";

const places = new Map();
let shown = null;

/** Call it just before the page changes, and what it returns just after. A `fresh` page starts at its top. */
export function keepScroll(fresh) {
  if (!history.state?.entry) history.replaceState({ entry: crypto.getRandomValues(new Uint32Array(2)).join() }, "");
  const { entry } = history.state;
  const place = entry === shown ? undefined : (places.get(entry) ?? (fresh ? 0 : undefined));
  places.set(shown, scrollY);
  shown = entry;
  return () => place !== undefined && scrollTo(0, place);
}
