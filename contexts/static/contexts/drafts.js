// Keeps what is typed into an entry until it is saved, so that a reload, a sign-out or a server fault cannot lose it.

const SUBMITTED = "submitted draft";

function keepDraft(form) {
  const name = `draft ${location.pathname}${location.search}`;
  const controls = [...form.querySelectorAll("[name]:not(button, [name=csrfmiddlewaretoken])")];
  const stateOf = (control) => (control.type === "checkbox" ? "checked" : "value");
  const store = () => {
    const typed = controls.map((control) => [control.name, control[stateOf(control)]]);
    sessionStorage.setItem(name, JSON.stringify(Object.fromEntries(typed)));
  };
  const draft = JSON.parse(sessionStorage.getItem(name));
  const offer = form.querySelector("[data-draft-offer]");
  const [restore, discard] = offer.querySelectorAll("button");
  // A form that came back with an error already holds the draft.
  offer.hidden = !draft || form.dataset.guard === "dirty";
  restore.addEventListener("click", () => {
    for (const control of controls) if (control.name in draft) control[stateOf(control)] = draft[control.name];
    offer.hidden = true;
    form.dispatchEvent(new Event("input"));
  });
  discard.addEventListener("click", () => {
    sessionStorage.removeItem(name);
    offer.hidden = true;
  });
  form.addEventListener("input", store);
  form.addEventListener("submit", () => sessionStorage.setItem(SUBMITTED, name));
}

if (document.querySelector("[data-done]")) sessionStorage.removeItem(sessionStorage.getItem(SUBMITTED));
sessionStorage.removeItem(SUBMITTED);
document.querySelectorAll("form[data-keep-draft]").forEach(keepDraft);
