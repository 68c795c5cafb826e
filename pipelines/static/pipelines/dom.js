// Building elements. Children that are strings become text, never markup.

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

export function button(label, onclick, attributes = {}) {
  return element("button", { type: "button", class: "tp-button small", onclick, ...attributes }, label);
}

export function iconButton(icon, label, onclick, attributes = {}) {
  const symbol = element("span", { class: "material-symbols-outlined", "aria-hidden": "true", "data-icon": icon }, icon);
  return button(symbol, onclick, { class: "pl-icon", "aria-label": label, title: label, ...attributes });
}

// `options` are [value, label] pairs.
export function select(options, chosen, attributes) {
  const items = options.map(([value, label]) => element("option", { value, selected: value === chosen }, label));
  return element("select", attributes, items);
}

// Text between backticks is code.
export function help(text, id) {
  const parts = text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
  return text && element("small", { id }, parts);
}

export function unfold(inner) {
  for (let fold = inner.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}
