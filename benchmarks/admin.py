"""The curator's screens on a page of 1,000 entries and on one of 100,000: python -m benchmarks.admin

Each figure is a whole request through Django, with its session, queries and template, but no network or browser.
"""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.books import Book
from benchmarks.harness import heading, interleaved, milliseconds, report, throwaway_site

SMALL, MEDIUM, LARGE = 1_000, 10_000, 100_000
ROUNDS = 21
MAX_RATIO = 3


class Workbench:
    """One page, and a signed-in curator doing something new to it each time."""

    def __init__(self, client: Any, size: int) -> None:
        from contexts.access import PYTHON
        from contexts.services.pages import create_page

        self.client, self.book, self.random = client, Book(size), random.Random(size)
        entries = [entry | {"folder": f"Folder {number % 20}"} for number, entry in enumerate(self.book.entries)]
        self.url = f"/admin/contexts/page/{create_page(f'book {size}', {}, entries, actor=PYTHON).pk}/"

    def get(self, screen: str, **query: str) -> Any:
        response = self.client.get(self.url + screen, query)
        assert response.status_code == 200, response.status_code
        return response

    def any_entry(self) -> dict[str, Any]:
        return self.random.choice(self.book.entries)

    def first_screen(self) -> None:
        self.get("change/")

    def deep_screen(self) -> None:
        place = [-4, "", self.random.randrange(len(self.book.entries))]
        self.get("change/", order="weight", after=json.dumps(place))

    def folder(self) -> None:
        self.get("change/", folder=f"in:Folder {self.random.randrange(20)}", order="name")

    def search_name(self) -> None:
        entry = self.any_entry()
        assert entry["key"] in self.get("change/", q=entry["alias_keys"][0]).text

    def search_common(self) -> None:
        self.get("change/", q=self.random.choice(self.any_entry()["value"].split()))

    def search_phrase(self) -> None:
        self.get("change/", q=" ".join(self.any_entry()["value"].split()[:3]))

    def search_absent(self) -> None:
        self.get("change/", q=self.any_entry()["key"] + "stobra")

    def edit(self) -> None:
        key = self.any_entry()["key"]
        self.get("entry/", key=key)
        fields = {"key": key, "value": f"Rewritten {self.random.random()}", "enabled": "on", "match_key": "on"}
        saved = self.client.post(f"{self.url}entry/?key={key}", fields, follow=True)
        assert "Saved" in saved.text

    def test_box(self) -> None:
        response = self.client.post(self.url + "test/", {"text": self.book.text(hits=10, size=1_000)})
        assert "<mark" in response.text


TASKS: dict[str, Callable[[Workbench], None]] = {
    "List: the first screen": Workbench.first_screen,
    "List: by weight, halfway down": Workbench.deep_screen,
    "List: one folder, by name": Workbench.folder,
    "Search: a name": Workbench.search_name,
    "Search: a common word": Workbench.search_common,
    "Search: three words": Workbench.search_phrase,
    "Search: no match": Workbench.search_absent,
    "Test box": Workbench.test_box,
    "Edit: open, save, back to the list": Workbench.edit,
}


def compare(name: str, task: Callable[[Workbench], None], small: Workbench, large: Workbench) -> None:
    times = interleaved({"small": partial(task, small), "large": partial(task, large)}, ROUNDS)
    ratio = times["large"] / times["small"]
    figure = f"{times['small']:.1f} ms, {times['large']:.1f} ms: {ratio:.1f}x"
    report(name, figure, f"at most {MAX_RATIO}x", ratio <= MAX_RATIO)


def main() -> None:
    throwaway_site()
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.create_superuser("curator"))
    small, medium, large = (Workbench(client, size) for size in (SMALL, MEDIUM, LARGE))
    small.first_screen()

    heading("Admin: first use in a process, which loads the page and builds what it needs")
    report(f"List, {MEDIUM:,} entries", f"{milliseconds(medium.first_screen):,.0f} ms")
    for name, work in {"List": large.first_screen, "Search": large.search_name, "Test box": large.test_box}.items():
        report(f"{name}, {LARGE:,} entries", f"{milliseconds(work):,.0f} ms")

    heading(f"Admin: median of {ROUNDS}, on {SMALL:,} and on {LARGE:,} entries")
    for name, task in TASKS.items():
        compare(name, task, small, large)
    for bench in small, large:
        bench.client.post(bench.url + "settings/", {"key": f"book {len(bench.book.entries)}", "recursive": "on"})
        assert "Chaining is off" not in bench.get("entry/add/").text
    compare("Edit with chaining on, which also finds mentions", Workbench.edit, small, large)


if __name__ == "__main__":
    main()
