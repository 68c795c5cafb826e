// The entry table: search as you type, ticking, and edits in place.

import { latestOnly } from "./requests.js";

const filters = document.getElementById("filters");
const results = () => document.getElementById("results");
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const toast = make("div", { className: "wb-toast", role: "status" });

function tell(text, { undo = "", bad = false } = {}) {
  toast.classList.toggle("bad", bad);
  toast.replaceChildren(text);
  if (!undo) return;
  const button = make("button", { className: "tp-undo", name: "revisions", value: undo }, "Undo");
  button.setAttribute("form", "tp-undo");
  toast.append(button);
}

async function replaceFrom(url, id, signal) {
  const html = await (await fetch(url, { signal })).text();
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(id);
  if (fresh) document.getElementById(id).replaceWith(fresh);
  else location.assign(url);
}

const refreshTotals = latestOnly((signal) => replaceFrom(location.href, "totals", signal));
const search = latestOnly(async (signal) => {
  if (results().querySelector("[data-guard=dirty]")) return tell("Save or cancel your edit first.", { bad: true });
  const url = `?${new URLSearchParams([...new FormData(filters)].filter(([, value]) => value))}`;
  await replaceFrom(url, "results", signal);
  history.replaceState(null, "", url);
});

async function save(row, field, was, typed) {
  const body = new FormData();
  body.set("csrfmiddlewaretoken", results().csrfmiddlewaretoken.value);
  body.set("cell", JSON.stringify({ key: decodeURIComponent(row.dataset.key), field, was, typed }));
  const answer = await fetch(results().dataset.cellUrl, { method: "POST", body, headers: { Accept: "application/json" } })
    .then((response) => response.json())
    .catch(() => ({ error: "Not saved: the server did not answer, or you have been signed out." }));
  if (!answer.error) {
    row.querySelector("[data-tokens]").textContent = answer.tokens;
    tell("Saved.", answer);
    refreshTotals();
  }
  return answer;
}

async function saveControl(input) {
  const [shown, stored] = input.type === "checkbox" ? ["checked", "defaultChecked"] : ["value", "defaultValue"];
  const typed = input[shown];
  const { error, theirs } = await save(input.closest("tr"), input.dataset.field, input[stored], typed);
  input[stored] = error ? (theirs ?? input[stored]) : typed;
  if (!error) return;
  input[shown] = input[stored];
  tell(theirs === undefined ? error : `${error} It is now ${theirs}; your ${typed} was not saved.`, { bad: true });
}

function editText(excerpt) {
  let was = JSON.parse(excerpt.dataset.value);
  const box = make("textarea", { value: was, dir: "auto", ariaLabel: "Text" });
  const untouched = box.value;
  const problem = make("div", { className: "tp-notice warn tp-text", role: "alert", hidden: true });
  const close = () => {
    editor.replaceWith(excerpt);
    excerpt.focus();
  };
  const submit = async () => {
    if (box.value === untouched) return close();
    const typed = box.value;
    const answer = await save(editor.closest("tr"), "value", was, typed);
    if (!answer.error) {
      excerpt.textContent = answer.excerpt;
      excerpt.dataset.value = JSON.stringify(typed);
      return close();
    }
    was = answer.theirs ?? was;
    const theirs = answer.theirs === undefined ? "" : ` Save again to replace their text:\n\n${answer.theirs}`;
    Object.assign(problem, { hidden: false, textContent: answer.error + theirs });
  };
  const buttons = make(
    "div",
    { className: "tp-row" },
    make("button", { type: "button", className: "tp-button small primary", onclick: submit }, "Save"),
    make("button", { type: "button", className: "tp-button small quiet", onclick: close }, "Cancel"),
  );
  const editor = make("div", { className: "tp-field" }, problem, box, buttons);
  box.addEventListener("input", () => (editor.dataset.guard = "dirty"));
  box.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (event.key === "Escape") close();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit();
  });
  excerpt.replaceWith(editor);
  box.focus();
}

function tick(changed) {
  const boxes = [...results().querySelectorAll("[name=entry]")];
  const everything = results().querySelector("[name=all]");
  if (changed.name === "entry") everything.checked = false;
  else for (const box of boxes) box.checked = changed.checked;
  const ticked = boxes.filter((box) => box.checked).length;
  everything.checked &&= ticked > 0;
  results().querySelector("[data-tick-all]").checked = ticked === boxes.length;
  results().querySelector("[data-ticked]").textContent = ticked && !everything.checked ? `${ticked} ticked` : "";
}

if (filters) {
  document.body.append(toast);
  filters.addEventListener("input", search);
  // One at a time, so that a quick second change starts from the value that the first one stored.
  let saving = Promise.resolve();
  document.addEventListener("change", ({ target }) => {
    if (target.dataset.field) saving = saving.then(() => saveControl(target));
    else if (target.matches("[name=entry], [name=all], [data-tick-all]")) tick(target);
  });
  document.addEventListener("click", ({ target }) => {
    const excerpt = target.closest("button.wb-excerpt");
    if (excerpt) editText(excerpt);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.dataset.field) return;
    event.preventDefault();
    event.target.blur();
    event.target.focus();
  });
}
