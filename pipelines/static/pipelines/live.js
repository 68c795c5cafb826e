// Keeping a run up to date until it ends, and fetching the details of a long run's steps as they are opened.

const POLL_MS = 700;
const RETRY_MS = 3000;
const followed = new WeakSet();

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Null if there is nothing new. A redirect means that the user has been signed out.
async function fetchPart(url) {
  const response = await fetch(url, { redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  return response.status === 204 ? null : document.createRange().createContextualFragment(await response.text());
}

function replace(holder, fresh) {
  const folds = new Map([...holder.querySelectorAll("details[data-fold]")].map((fold) => [fold.dataset.fold, fold.open]));
  const focused = holder.contains(document.activeElement) && document.activeElement.closest("[data-fold]")?.dataset.fold;
  holder.replaceChildren(fresh);
  for (const fold of holder.querySelectorAll("details[data-fold]")) {
    fold.open = folds.get(fold.dataset.fold) ?? fold.open;
    if (fold.dataset.fold === focused) fold.firstElementChild.focus({ preventScroll: true });
  }
}

async function follow(holder) {
  let url;
  while (holder.isConnected && (url = holder.querySelector("[data-news]")?.dataset.news)) {
    await pause(POLL_MS);
    if (document.hidden) continue;
    const warning = holder.querySelector("[data-offline]");
    try {
      const fresh = await fetchPart(url);
      warning.hidden = true;
      if (fresh) replace(holder, fresh);
    } catch {
      warning.hidden = false;
      await pause(RETRY_MS);
    }
  }
}

export function followRuns() {
  for (const holder of document.querySelectorAll("[data-run]")) {
    if (!followed.has(holder)) follow(holder);
    followed.add(holder);
  }
}

document.addEventListener(
  "toggle",
  async ({ target }) => {
    const link = target.open && target.querySelector(":scope > * > a[data-step]");
    if (link) link.replaceWith(await fetchPart(link.dataset.step));
  },
  true,
);
followRuns();
