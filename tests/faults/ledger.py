"""A site whose runs keep books, so that a lost or doubled write shows. The soak benchmark uses it too."""

from collections import Counter
from contextlib import contextmanager

import yaml

from tests.support.stack import Stack, is_running, wait_for

# A run's input is a token. It joins the log of two pages, and raises the count on both.
LEDGER = """
name: ledger
write_back: {pages: ["{{ vars.book }}", "{{ vars.book }}-copy"]}
steps:
  - name: first
    model: fake
    page_keys: ["{{ vars.book }}"]
    user_prompt: "first {{ run.input }}"
    inject_context: false
    hooks:
      transform:
        - {use: save_lore, page: "{{ vars.book }}", key: log, value: "{{ run.input }}", append: true}
        - {use: increment, page: "{{ vars.book }}", key: count}
  - name: second
    model: fake
    user_prompt: "second {{ run.input }}"
    inject_context: false
    hooks:
      transform:
        - {use: save_lore, page: "{{ vars.book }}-copy", key: log, value: "{{ run.input }}", append: true}
        - {use: increment, page: "{{ vars.book }}-copy", key: count}
"""


class LedgerSite(Stack):
    def open_books(self, model_url, definition=None):
        self.must("POST", "models/", {"name": "fake", "provider": "openai", "model_id": "m", "base_url": model_url})
        self.must("POST", "pipelines/", definition or yaml.safe_load(LEDGER))

    def must(self, method, path, data=None, headers=None):
        response = self.api(method, path, data, headers)
        assert response.status < 300, response.body
        return response.json if response.body else None

    def start(self, token, book=None, pipeline="ledger"):
        """Gives the run's id. Asking again for the same token is harmless."""
        request = {"input": token, "vars": {"book": book or token}}
        return self.must("POST", f"pipelines/{pipeline}/runs/", request, {"Idempotency-Key": token})["id"]

    def ended(self, run_id):
        return self.must("GET", f"runs/{run_id}/?wait=60")

    def succeed(self, run_ids):
        runs = [self.ended(run_id) for run_id in run_ids]
        others = [(run["input"], run["status"], run["error"]) for run in runs if run["status"] != "succeeded"]
        assert not others, others
        return runs

    def entries(self, page):
        query = (
            "SELECT entry.key, value FROM contexts_entry AS entry JOIN contexts_page AS page ON page.id = page_id "
            "WHERE page.key = %s AND deleted_at IS NULL"
        )
        return dict(self.sql(query, [page]))

    def discrepancies(self, book, tokens):
        """How the book and its copy differ from holding each token once."""
        found = []
        for page in (book, f"{book}-copy"):
            entries = self.entries(page)
            logged = Counter(entries.get("log", "").split())
            found += [f"{page} lost {token}" for token in Counter(tokens) - logged]
            found += [f"{page} has a surplus {token}" for token in logged - Counter(tokens)]
            if int(entries.get("count", 0)) != len(tokens):
                found.append(f"{page} counts {entries.get('count')}, not {len(tokens)}")
        return found

    @property
    def live_workers(self):
        return list(filter(is_running, self.workers))

    def is_serving(self, worker):
        return bool(self.sql("SELECT name FROM pipelines_worker WHERE name LIKE %s", [f"%:{worker.pid}"]))

    def kill_worker(self, worker):
        worker.kill()
        worker.wait()

    @contextmanager
    def closed(self, *gates):
        """Whatever reaches one of these gates waits until the block ends. Yields a function that waits for all."""
        files = [self.folder / f"{gate}.closed" for gate in gates]
        for file in files:
            file.touch()
        try:
            yield lambda: wait_for(lambda: all(file.with_suffix(".reached").exists() for file in files), str(gates))
        finally:
            for file in files:
                file.unlink()
