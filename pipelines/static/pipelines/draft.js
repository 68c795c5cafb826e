// The definition being edited, and the places in it that controls read and write.

// Weights are 64-bit, so a whole number that a double cannot hold is kept as it was written.
export function parseJson(text) {
  return JSON.parse(text, (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
export const isObject = (value) => typeof value === "object" && !!value && !Array.isArray(value) && !isNumber(value);

// `path` is spelt as the server's errors spell fields: steps[0].hooks.transform[1].key
export class Place {
  constructor(parent, key) {
    this.parent = parent;
    this.key = key;
    this.draft = parent.draft;
    this.path = typeof key === "number" ? `${parent.path}[${key}]` : `${parent.path}${parent.path && "."}${key}`;
  }

  at(key) {
    return new Place(this, key);
  }

  get value() {
    const holder = this.parent.value;
    return holder != null && Object.hasOwn(holder, this.key) ? holder[this.key] : undefined;
  }

  // Undefined removes the value, so that a field left blank stays out of the definition.
  set(value) {
    if (value === undefined) {
      delete this.parent.value?.[this.key];
    } else {
      if (this.parent.value == null) this.parent.set(typeof this.key === "number" ? [] : {});
      Object.defineProperty(this.parent.value, this.key, { value, enumerable: true, writable: true, configurable: true });
    }
    this.draft.typed();
  }
}

export class Draft {
  path = "";
  draft = this;
  #undoable = [];

  constructor(value, { onEdit, onReshape }) {
    Object.assign(this, { value, onEdit, onReshape });
  }

  at(key) {
    return new Place(this, key);
  }

  // Going back past this would throw away what was typed.
  typed() {
    this.#undoable = [];
    this.onEdit();
  }

  // A change that adds, removes or moves controls. `focus` is the path that the keyboard should go on from.
  reshape(change, focus, control) {
    const undoable = [...this.#undoable, JSON.stringify(this.value)];
    change();
    this.#undoable = undoable;
    this.onEdit();
    this.onReshape(focus, control);
  }

  copyOf(value) {
    const copy = parseJson(JSON.stringify(value));
    return typeof copy?.name === "string" ? { ...copy, name: `${copy.name}_copy` } : copy;
  }

  get canUndo() {
    return this.#undoable.length > 0;
  }

  undo() {
    this.value = parseJson(this.#undoable.pop());
    this.onEdit();
    this.onReshape();
  }
}
