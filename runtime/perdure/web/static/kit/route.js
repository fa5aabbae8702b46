// All that a page shows is in its address, after the #, so every view can be linked to.

export function here() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { hash: location.hash, page: page || "overview", parameters: new URLSearchParams(query) };
}

export function link(page, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return `#/${page}${query && "?"}${query}`;
}

export const runLink = (id, more = {}) => link("run", { id, ...more });

/** This page with some parameters changed. Null or "" takes one away, and an array gives it several values. */
export function varied(changes) {
  const { page, parameters } = here();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values].flat()) if (value != null && value !== "") parameters.append(name, value);
  }
  return link(page, parameters);
}
