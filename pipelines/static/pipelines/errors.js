// Showing each of the server's errors beside the field that it names.

import { element, unfold } from "./dom.js";

// The field itself, or else the nearest thing that holds it. Folds on the way there are drawn.
function nearest(root, path) {
  let found = null;
  for (const { index } of path.matchAll(/[.[]|$/g)) {
    const holder = found ?? root;
    const find = () => holder.querySelector(`[data-path="${CSS.escape(path.slice(0, index))}"]`);
    for (const name of ["card", "more"]) {
      const fold = !find() && [...holder.querySelectorAll(`[data-fold=${name}]`)].find((one) => one.closest("[data-path]") === found);
      if (fold) fold.dispatchEvent(new Event("fill"));
    }
    found = find() ?? found;
  }
  return found;
}

export function goTo(root, path, tool) {
  const target = nearest(root, path);
  if (!target) return;
  if (!tool) target.querySelector(":scope > details")?.dispatchEvent(new Event("fill"));
  const usable = (selector) => [...target.querySelectorAll(selector)].find((one) => !one.disabled);
  const control =
    (tool && usable(`:scope > * > [data-tool="${tool}"]`)) ||
    (tool === "delete" && usable(":scope > .pl-adder button")) ||
    (tool === "content_copy" && usable("summary")) ||
    usable("input, textarea, select") ||
    usable("button, summary");
  unfold(control?.matches("summary") ? target : (control ?? target));
  control?.focus({ preventScroll: true });
  (control ?? target).scrollIntoView({ block: "nearest" });
}

export function showErrors(root, errors, { reveal = false } = {}) {
  for (const old of root.querySelectorAll(".pl-error")) old.remove();
  for (const old of root.querySelectorAll("[aria-invalid]")) old.removeAttribute("aria-invalid");
  errors.forEach(({ field, message }, index) => {
    const target = nearest(root, field);
    if (!target) return;
    const text = target.dataset.path === field ? message : `${field}: ${message}`;
    const note = element("p", { class: "pl-error tp-error", id: `error-${index}` }, text[0].toUpperCase() + text.slice(1));
    const control = target.querySelector(":scope > :is(input, textarea, select), :scope > .pl-row > :is(input, textarea)");
    control?.setAttribute("aria-invalid", "true");
    control?.setAttribute("aria-errormessage", note.id);
    if (control?.parentElement === target) control.after(note);
    else target.append(note);
    if (reveal) unfold(target);
  });
}
