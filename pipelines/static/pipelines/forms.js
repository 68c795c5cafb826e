// Drawing a draft as forms, from the shapes that the server makes of the definition's schema and of the hooks.

import { CONTROLS } from "./controls.js";
import { button, element, help, iconButton, select } from "./dom.js";
import { isNumber, isObject } from "./draft.js";

const FITS = {
  text: (value, shape) => typeof value === "string" || (shape.orBoolean && typeof value === "boolean"),
  number: (value) => isNumber(value) || typeof value === "string",
  boolean: (value) => typeof value === "boolean",
  choice: (value, shape) => shape.choices.includes(value),
  list: (value) => Array.isArray(value),
};
const words = (name) => name.replaceAll("_", " ");
const singular = (name) => ({ branches: "branch", entries: "entry", on_success: "follow-up", on_failure: "follow-up" })[name] ?? words(name).replace(/s$/, "");
const isBlank = (value) => value == null || (typeof value === "object" && !Object.keys(value).length);

// A value that its control could not show is shown as JSON instead, so the forms never drop anything.
function fitting(shape, value) {
  if (value == null || (FITS[shape.type] ?? isObject)(value, shape)) return shape;
  return shape.orText && typeof value === "string" ? shape.item : { type: "json" };
}

export class Forms {
  // Whether the user has opened or closed the folds of an object. It follows the object when that moves.
  #folds = new WeakMap();
  #ids = 0;

  constructor(shapes) {
    this.shapes = shapes;
  }

  draw(draft) {
    return this.#fields(draft, this.shapes.objects.Definition.fields, [], "Pipeline settings");
  }

  // Its body is drawn when it is first opened or sent a `fill` event, which keeps a long pipeline quick.
  #fold(place, name, openAtFirst, summary, drawBody) {
    const owner = place.value;
    const fold = element("details", { "data-fold": name, open: this.#folds.get(owner)?.[name] ?? openAtFirst }, summary);
    const fill = () => fold.childElementCount === 1 && fold.append(drawBody());
    fold.addEventListener("fill", fill);
    fold.addEventListener("toggle", () => {
      this.#folds.set(owner, { ...this.#folds.get(owner), [name]: fold.open });
      if (fold.open) fill();
    });
    if (fold.open) fill();
    return fold;
  }

  #fields(place, fields, drawnElsewhere, moreLabel = "More options") {
    const known = [...fields.map((field) => field.name), ...drawnElsewhere];
    const unknown = Object.keys(place.value).filter((name) => !known.includes(name));
    const all = [...fields, ...unknown.map((name) => ({ name, label: name, shape: { type: "json" } }))];
    const isShown = (field) => field.common || !isBlank(place.at(field.name).value) || unknown.includes(field.name);
    const grid = (some) => element("div", { class: "pl-fields" }, some.map((one) => this.#field(place.at(one.name), one)));
    const rest = all.filter((field) => !isShown(field));
    if (rest.length < 2) return [grid(all)];
    const summary = element("summary", {}, moreLabel);
    return [grid(all.filter(isShown)), this.#fold(place, "more", false, summary, () => grid(rest))];
  }

  #field(place, field) {
    const shape = fitting(field.shape, place.value);
    const id = `field-${this.#ids++}`;
    const label = [field.label, field.required && element("span", { class: "pl-required", "aria-hidden": "true" })];
    const hint = help(field.help ?? "", `${id}-help`);
    if (shape.type in CONTROLS) {
      const attributes = { id, "aria-describedby": hint ? hint.id : null, "aria-required": field.required && "true" };
      const control = CONTROLS[shape.type](place, shape, field, attributes);
      const size = control.tagName === "TEXTAREA" ? "pl-wide" : "";
      const wrapper = { class: `pl-field ${size}`, "data-path": place.path };
      return element("div", wrapper, element("label", { for: id }, label), control, hint);
    }
    const size = shape.type === "list" && shape.item.type === "text" && !shape.item.long ? "" : "pl-wide";
    const group = { class: `pl-field ${size}`, "data-path": place.path, role: "group", "aria-labelledby": id };
    return element("div", group, element("span", { class: "pl-label", id }, label), this.#compound(place, shape, field), hint);
  }

  #compound(place, shape, field) {
    if (shape.type === "list") return [this.#items(place, shape.item), this.#appender(place, shape.item)];
    if (shape.type === "map") return shape.keys ? this.#stages(place, shape) : this.#map(place, shape);
    const noun = words(field.name);
    if (place.value == null) {
      return this.#adder(shape, noun, (made) => this.#put(place, made));
    }
    const remove = () => place.draft.reshape(() => place.set(undefined), place.path);
    return this.#card(place, shape, noun, [iconButton("delete", `Remove ${noun}`, remove)]);
  }

  #items(place, shape) {
    const list = place.value ?? [];
    return list.map((value, index) => {
      const item = place.at(index);
      const noun = shape.type === "action" ? "action" : singular(place.key);
      const tools = this.#tools(place, index, noun, shape.type !== "text");
      const own = fitting(shape, value ?? "");
      if (!(own.type in CONTROLS)) return this.#card(item, own, `${noun} ${index + 1}`, tools);
      const control = CONTROLS[own.type](item, own, {}, { "aria-label": `${noun} ${index + 1}` });
      return element("div", { "data-path": item.path }, element("div", { class: "pl-row" }, control, tools));
    });
  }

  #tools(place, index, noun, canCopy) {
    const list = place.value;
    const tool = (icon, label, change, focus, disabled) => {
      const act = () => place.draft.reshape(change, focus.path, icon);
      return iconButton(icon, `${label} ${noun} ${index + 1}`, act, { disabled, "data-tool": icon });
    };
    const move = (to) => () => list.splice(to, 0, ...list.splice(index, 1));
    const copy = () => list.splice(index + 1, 0, place.draft.copyOf(list[index]));
    const remove = () => (list.length > 1 ? list.splice(index, 1) : place.set(undefined));
    return [
      list.length > 1 && tool("arrow_upward", "Move up", move(index - 1), place.at(index - 1), index === 0),
      list.length > 1 && tool("arrow_downward", "Move down", move(index + 1), place.at(index + 1), index === list.length - 1),
      canCopy && tool("content_copy", "Copy", copy, place.at(index + 1)),
      tool("delete", "Remove", remove, place),
    ];
  }

  #put(place, made) {
    if (isObject(made)) this.#folds.set(made, { card: true });
    place.draft.reshape(() => place.set(made), place.path);
  }

  #append(place, made) {
    this.#put(place.at(place.value?.length ?? 0), made);
  }

  #appender(place, shape) {
    return this.#adder(shape, singular(place.key), (made) => this.#append(place, made));
  }

  // With a choice of hook for an action, and of kind for a step.
  #adder(shape, noun, add, extra) {
    const isAction = shape.type === "action";
    const names = isAction ? Object.keys(this.shapes.hooks) : (shape.variants ?? []).map((one) => this.shapes.objects[one].kind);
    const options = names.map((name) => [name, isAction ? name : words(name ?? "")]);
    const picker = names.length > 1 && select(options, names[0], { "aria-label": `Kind of ${noun}` });
    const made = () => {
      if (isAction) return { use: picker.value };
      if (picker.selectedIndex > 0) return { kind: picker.value };
      return shape.type === "text" ? "" : shape.type === "list" ? [] : {};
    };
    return element("div", { class: "pl-adder" }, picker, extra, button(`Add ${noun}`, () => add(made())));
  }

  #card(place, shape, noun, tools) {
    const { value } = place;
    const isAction = shape.type === "action";
    const kinds = isAction ? [] : shape.variants.map((name) => this.shapes.objects[name]);
    const spec = isAction ? this.#action(value.use) : (kinds.find((one) => one.kind === value.kind) ?? kinds[0]);
    const summary = element("summary");
    const retitle = () => {
      const note = [value.kind !== "pipe" && value.kind, value.model, value.pipeline, value.webhook, value.key, value.to].filter(Boolean);
      summary.replaceChildren(element("strong", {}, `${value.name ?? value.use ?? noun}`), element("span", {}, note.join(" · ")));
    };
    retitle();
    const drawn = isAction ? ["use"] : spec.kind && spec.kind === (value.kind ?? spec.kind) ? ["kind"] : [];
    const body = () =>
      element("div", { class: "pl-card-body", oninput: retitle }, help(spec.help), this.#fields(place, spec.fields, drawn));
    const isCrowded = Array.isArray(place.parent.value) && place.parent.value.length > (isAction ? 1 : 3);
    const fold = this.#fold(place, "card", !isCrowded && place.path.split(".").length < (isAction ? 4 : 3), summary, body);
    return element("div", { class: "pl-card", "data-path": place.path }, fold, element("div", { class: "pl-tools" }, tools));
  }

  #action(use) {
    const hook = Object.hasOwn(this.shapes.hooks, use) ? this.shapes.hooks[use] : null;
    const shared = this.shapes.objects.Action.fields.filter((field) => field.name !== "use" || !hook);
    return { help: hook?.help ?? "", fields: [...(hook?.fields ?? []), ...shared] };
  }

  // A step's actions, by the stage at which they run.
  #stages(place, shape) {
    const label = (stage) => [stage, this.shapes.notes[stage]].filter(Boolean).join(": ");
    const present = Object.keys(place.value ?? {});
    const stages = [...new Set([...shape.keys, ...present])].filter((stage) => present.includes(stage));
    const groups = stages.map((stage) => {
      const own = place.at(stage);
      if (!Array.isArray(own.value)) return this.#field(own, { label: stage, shape: { type: "json" } });
      const heading = element("p", { class: "pl-stage" }, label(stage));
      return element("div", { "data-path": own.path }, heading, this.#items(own, shape.item.item));
    });
    const when = select(shape.keys.map((stage) => [stage, label(stage)]), "transform", { "aria-label": "Stage" });
    return [groups, this.#adder(shape.item.item, "action", (made) => this.#append(place.at(when.value), made), when)];
  }

  #map(place, shape) {
    const noun = place.key === "vars" ? "variable" : "page";
    const rows = Object.keys(place.value ?? {}).map((key) => {
      const own = place.at(key);
      const remove = iconButton("delete", `Remove ${key}`, () => place.draft.reshape(() => own.set(undefined), place.path));
      if (shape.item.type === "object" && isObject(own.value)) return this.#card(own, shape.item, key, [remove]);
      return element("div", { class: "pl-row" }, this.#field(own, { name: key, label: key, shape: shape.item }), remove);
    });
    const name = element("input", { type: "text", "aria-label": `New ${noun}`, placeholder: "Name" });
    const add = () => {
      const own = place.at(name.value.trim());
      if (!own.key || own.value !== undefined) return name.focus();
      this.#put(own, shape.item.type === "text" ? "" : {});
    };
    name.addEventListener("keydown", (event) => event.key === "Enter" && add());
    return [rows, element("div", { class: "pl-adder" }, name, button(`Add ${noun}`, add))];
  }
}
