// Controls for single values. Each writes to its place as the user types.

import { element, select } from "./dom.js";
import { isNumber, parseJson } from "./draft.js";

function textBox(text, long, attributes, oninput) {
  const multiline = long || text.includes("\n");
  const box = element(multiline ? "textarea" : "input", { ...attributes, autocomplete: "off" });
  if (multiline) box.rows = 2;
  else box.type = "text";
  box.value = text;
  box.addEventListener("input", () => oninput(box.value));
  return box;
}

function parsedOr(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

// Text that would be read back as something else is shown in quotes.
const shownAsJson = (value) =>
  typeof value === "string" && parsedOr(value) === value ? value : JSON.stringify(value, null, 2);

const placeholder = (field) => (field.default == null || typeof field.default === "object" ? null : `${field.default}`);

function text(place, shape, field, attributes) {
  const list = shape.suggest && `suggest-${shape.suggest}`;
  const blank = typeof place.key === "number" ? "" : undefined;
  return textBox(`${place.value ?? ""}`, shape.long, { list, placeholder: placeholder(field), ...attributes }, (typed) => {
    const isBoolean = shape.orBoolean && ["true", "false"].includes(typed);
    place.set(isBoolean ? typed === "true" : typed || blank);
  });
}

// What is not a number is kept as typed: it may be a template, and if not the server says so beside it.
function number(place, shape, field, attributes) {
  const shown = isNumber(place.value) ? JSON.stringify(place.value) : (place.value ?? "");
  const hints = { placeholder: placeholder(field), inputmode: field.templated ? null : "decimal" };
  return textBox(shown, false, { ...hints, ...attributes }, (typed) => {
    const value = parsedOr(typed.trim().replace(/^\./, "0."));
    place.set(isNumber(value) ? value : typed || undefined);
  });
}

function choice(place, shape, field, attributes) {
  const values = shape.choices ?? [true, false];
  const name = (value) => (value === true ? "Yes" : value === false ? "No" : `${value}`);
  const unset = field.default == null ? "Not set" : `${name(field.default)} (default)`;
  const options = [[-1, unset], ...values.map((value, index) => [index, name(value)])];
  const onchange = (event) => place.set(values[event.target.value]);
  return select(options, values.indexOf(place.value), { onchange, ...attributes });
}

function json(place, shape, field, attributes) {
  const shown = place.value === undefined ? "" : shownAsJson(place.value);
  const blank = typeof place.key === "number" ? null : undefined;
  const hints = { class: "tp-mono", placeholder: "Text or JSON", spellcheck: "false" };
  return textBox(shown, true, { ...hints, ...attributes }, (typed) => place.set(typed ? parsedOr(typed) : blank));
}

export const CONTROLS = { text, number, choice, boolean: choice, json };
