// Form fields made from JSON Schemas. The server does the checking: these only turn typing into values.
//
// A field is `{ node, read() }`. `read` gives undefined if the field is as it began.

import { h, visible } from "./dom.js";
import { isRecord, parse, pretty } from "./json.js";

const MOST_DEPTH = 4; // A type may contain itself. Deeper objects are typed as JSON.
const ZONED = /(Z|[+-]\d\d:?\d\d)$/i;

/** `root` is the schema that holds the definitions, and `path` the names of the objects around the field. */
export function field(name, given = {}, { initial, required, hint, root = given, path = [] } = {}) {
  const schema = plain(given, root);
  const wanted = Boolean(required) && !schema.nullable;
  // A required value that may be null is null when it is left blank.
  const unchanged = required && schema.nullable && initial === undefined ? null : undefined;
  const title = [name, wanted && h("span", { class: "required", title: "Required", "aria-hidden": "true" }, " *")];
  if (schema.properties && path.length < MOST_DEPTH && (isRecord(initial) || initial == null)) {
    const present = wanted || isRecord(initial);
    const shown = present ? schema : { ...schema, required: [] };
    const inner = fields(shown, initial ?? {}, { root, path: [...path, name] });
    const read = (changes = inner.read()) =>
      Object.keys(changes).length || (wanted && !initial) ? { ...initial, ...changes } : unchanged;
    return { node: h("fieldset", { class: "stack" }, h("legend", {}, title), inner.node), read };
  }
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const [control, decode, how] = choices ? choice(choices, initial, schema) : typed(name, schema, initial);
  const untouched = control.value;
  control.required = wanted && initial === undefined;
  control.setAttribute("aria-label", [...path, name].join(" "));
  const hidden = visible(untouched) !== untouched && `It holds characters that do not show: ${untouched}`;
  const fallback = initial === undefined && schema.default != null && `Default: ${spelled(schema.default)}.`;
  const help = [hidden, hint || schema.description, !hint && how, fallback].filter(Boolean).join(" ");
  return {
    node: h("label", { class: "field" }, h("span", {}, title), control, help && h("small", {}, help)),
    read() {
      if (control.value === untouched) return unchanged;
      return schema.nullable && !control.value.trim() ? null : decode(control.value);
    },
  };
}

/** A field for each property. `read` gives those that were filled in or changed. */
export function fields(schema, initial = {}, { root = schema, path = [] } = {}) {
  const given = new Map(Object.entries(initial));
  const names = new Set([...Object.keys(schema.properties ?? {}), ...given.keys()]);
  const all = [...names].map((name) => {
    const options = { initial: given.get(name), required: schema.required?.includes(name), root, path };
    return [name, field(name, schema.properties?.[name], options)];
  });
  return {
    node: all.map(([, each]) => each.node),
    read: () => Object.fromEntries(all.map(([name, each]) => [name, each.read()]).filter(([, v]) => v !== undefined)),
  };
}

export function checkbox(text) {
  const box = h("input", { type: "checkbox" });
  return { node: h("label", { class: "check" }, box, text), read: () => box.checked };
}

/** The schema with its reference followed, and with `nullable` in place of "this or null". */
function plain(given, root) {
  if (!isRecord(given)) return {};
  const { $ref, anyOf, ...rest } = given;
  if ($ref) return { ...root.$defs?.[$ref.split("/").pop()], ...rest };
  const others = anyOf?.filter((each) => each.type !== "null");
  return anyOf?.length === 2 && others.length === 1 ? { ...plain(others[0], root), ...rest, nullable: true } : given;
}

function spelled(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return (typeof value === "string" && value) || pretty(value);
}

function choice(choices, initial, { nullable }) {
  const chosen = choices.findIndex((each) => pretty(each) === pretty(initial) && initial !== undefined);
  const select = h("select", {},
    (chosen < 0 || nullable) && h("option", { value: "" }, nullable ? "None" : "Choose…"),
    choices.map((each, index) => h("option", { value: index, selected: index === chosen }, spelled(each))));
  return [select, (index) => choices[index]];
}

/** A control, the function from its text to a value, and what to say about typing in it. */
function typed(name, schema, initial) {
  if (schema.type === "string") return calendar(schema.format, initial) ?? text(schema, initial);
  const numeric = schema.type === "integer" || schema.type === "number";
  const control = h(numeric ? "input" : "textarea", { class: "json", spellcheck: "false", autocomplete: "off" });
  control.value = initial === undefined || (initial === null && schema.nullable) ? "" : visible(pretty(initial));
  const wanted = numeric ? "a number, such as 1250" : 'JSON, where text goes in "double quotes"';
  const decode = (typing) => {
    try {
      return parse(typing);
    } catch {
      throw new Error(`${name} takes ${wanted}.`);
    }
  };
  return [control, decode, !numeric && "As JSON."];
}

function text({ format }, initial) {
  const long = format === "text" || /[\r\n]|.{60}/.test(initial ?? "");
  const control = long ? h("textarea", { rows: 3 }) : h("input", { autocomplete: "off" });
  control.value = initial ?? "";
  return [control, (typing) => typing];
}

/** A time that came with no zone is left as text, so that it gains none. */
function calendar(format, initial) {
  if (format === "date") return [h("input", { type: "date", value: initial }), (day) => day];
  if (format !== "date-time" || (initial && !ZONED.test(initial))) return null;
  const local = (moment) => new Date(moment - moment.getTimezoneOffset() * 6e4).toISOString().slice(0, 19);
  const control = h("input", { type: "datetime-local", step: 1, value: initial && local(new Date(initial)) });
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return [control, (typing) => typing && new Date(typing).toISOString(), `In your time zone, ${zone}.`];
}
