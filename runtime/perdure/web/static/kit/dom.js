// Building elements, and updating the page in place. A string only ever becomes a text node or an attribute.

const HANDLERS = ["onclick", "onchange", "onsubmit"];

// Control characters, and those that hide or reorder text, could make one payee read as another.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/** Spells those characters as JSON would. */
export const visible = (text) =>
  text.replace(UNSEEN, (found) =>
    found.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""));

/** An element. Attributes and children that are null or false are left out. `key` names it among its siblings. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "key" || name.startsWith("on")) element[name] = value;
    else set(element, name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** Make `parent` hold `content`, keeping focus, selection, scrolling and whatever has been typed or opened. */
export function show(parent, ...content) {
  const wanted = nodes(content);
  const keys = new Set(wanted.map(identity));
  const spare = new Map();
  for (const node of [...parent.childNodes]) {
    if (!keys.has(identity(node))) node.remove();
    else if (spare.has(identity(node))) spare.get(identity(node)).push(node);
    else spare.set(identity(node), [node]);
  }
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const old = spare.get(identity(fresh))?.shift();
    if (old) revise(old, fresh);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
  for (const node of [...spare.values()].flat()) node.remove();
}

const identity = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;

function nodes(content) {
  return content
    .flat(Infinity)
    .filter((each) => each != null && each !== false && each !== "")
    .map((each) => (each instanceof Node ? each : document.createTextNode(visible(String(each)))));
}

function revise(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old instanceof HTMLInputElement && old.defaultValue !== fresh.defaultValue) old.value = fresh.defaultValue;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) set(old, name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  show(old, [...fresh.childNodes]);
}

function set(element, name, value) {
  if (name === "style") element.style.cssText = value; // The content security policy forbids the attribute.
  else element.setAttribute(name, name === "title" ? visible(String(value)) : value);
}
