"""Each feature, through each interface, at a usual size and at ten times that: python -m benchmarks.wide [WORD]

A job that touches one thing should not grow at all, and one that touches everything should grow about tenfold.
REST and admin figures are whole requests through Django, without a network; commands are whole processes.
"""

import io
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, heading, milliseconds, report, throwaway_site

HOME = throwaway_site(CELERY_BROKER_URL="memory://")

from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.test import Client

from benchmarks.books import Book
from contexts.access import PYTHON
from contexts.bank import ContextBank
from contexts.core import Turn
from contexts.services.pages import clone_page, create_page, get_page, merge_into_page
from contexts.services.transfer import export_page, import_page
from contexts.services.turns import add_turns
from contexts.storage.connection import query
from pipelines.models import Run
from pipelines.runs import run_now
from pipelines.services.pipelines import save_pipeline

FLAT, LINEAR = 2.0, 15.0
numbers = itertools.count()


class Site:
    def __init__(self) -> None:
        key = io.StringIO()
        call_command("create_api_key", "benchmark", scope=["admin"], stdout=key)
        self._app = Client(HTTP_HOST="localhost", HTTP_AUTHORIZATION=f"Bearer {key.getvalue().strip()}")
        self._curator = Client(HTTP_HOST="localhost")
        self._curator.force_login(User.objects.create_superuser("benchmark"))

    def get(self, path: str) -> Any:
        return _succeeded(self._app.get(f"/api/v1/{path}"))

    def post(self, path: str, body: object = None) -> Any:
        return _succeeded(self._app.post(f"/api/v1/{path}", body or {}, content_type="application/json"))

    def upload(self, path: str, data: bytes) -> Any:
        return _succeeded(self._app.post(f"/api/v1/{path}", {"file": SimpleUploadedFile("book", data)}))

    def admin(self, path: str) -> Any:
        return _succeeded(self._curator.get(f"/admin/{path}"))


def _succeeded(response: Any) -> Any:
    assert response.status_code < 300, response.content[:500]
    return response


site = Site()


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, cwd=ROOT, stdout=subprocess.DEVNULL)


def fresh() -> str:
    return f"scratch{next(numbers)}"


def succeed(name: str, text: str, **variables: str) -> Run:
    run = run_now(name, text, variables)
    assert run.status == "succeeded", run.error
    return run


@dataclass
class Data:
    """What the jobs work on, made when first asked for. `scale` is 1 or 10."""

    scale: int

    @cached_property
    def book(self) -> Book:
        return Book(5_000 * self.scale, "cyrillic", seed=9)

    @cached_property
    def page(self) -> str:
        return create_page(fresh(), {}, self.book.entries, actor=PYTHON).key

    @cached_property
    def faq(self) -> str:
        return create_page(fresh(), {"recall": "search"}, self.book.entries, actor=PYTHON).key

    @cached_property
    def tavern(self) -> bytes:
        return export_page(self.page, "sillytavern", actor=PYTHON).content

    @cached_property
    def imported(self) -> str:
        import_page(key := fresh(), self.tavern, actor=PYTHON)
        return key

    @cached_property
    def sheet(self) -> Path:
        path = HOME / f"{fresh()}.csv"
        path.write_bytes(export_page(self.page, "csv", actor=PYTHON).content)
        return path

    @cached_property
    def log(self) -> str:
        """One entry, appended to 1,000 times for each unit of scale."""
        key = create_page(fresh(), {"recall": "all"}, actor=PYTHON).key
        for _ in range(1_000 * self.scale):
            self.append(key)
        return key

    def append(self, key: str) -> None:
        merge_into_page(key, [{"key": "log", "value": f"event {next(numbers)}."}], scheme="append", actor=PYTHON)

    @cached_property
    def talk(self) -> str:
        key = create_page(fresh(), actor=PYTHON).key
        said = [Turn(("user", "assistant")[at % 2], self.book.text(0, 200)) for at in range(5_000 * self.scale)]
        add_turns(key, said, actor=PYTHON)
        return key

    @cached_property
    def crowd(self) -> str:
        """Small pages are added until the site has 1,000 for each unit of scale."""
        for number in range(self.scale // 10 * 1_000, 1_000 * self.scale):
            create_page(f"player:{number}", {}, self.book.entries[:5], actor=PYTHON)
        query("ANALYZE")
        return f"player:{900 * self.scale}"

    @cached_property
    def runs(self) -> None:
        """Copies of one run are added until the site has 100,000 for each unit of scale."""
        model = succeed("read", "Hello", page="none")
        columns = ", ".join(field.column for field in Run._meta.concrete_fields if not field.primary_key)
        copies = {"model": model.pk, "count": 100_000 * self.scale - Run.objects.count()}
        query(
            f"""INSERT INTO pipelines_run (id, {columns}) SELECT lpad(to_hex({self.scale}0000000 + n), 32, '0')::uuid,
            {columns} FROM pipelines_run, generate_series(1, %(count)s::int) AS n WHERE id = %(model)s""",
            copies,
        )
        query("ANALYZE")

    def screen(self, key: str, name: str) -> None:
        site.admin(f"contexts/page/{get_page(key, actor=PYTHON).pk}/{name}")

    def question(self) -> dict[str, str]:
        return {"text": self.book.text(3, 200)}


def revert_half(data: Data) -> float:
    """Timed by itself, and then undone so that there is as much to revert next time."""
    now = get_page(data.log, actor=PYTHON).version
    taken = milliseconds(lambda: site.post(f"pages/{data.log}/revert/", {"version": 500 * data.scale}))
    site.post(f"pages/{data.log}/revert/", {"version": now})
    return taken


def purge(data: Data) -> float:
    key = clone_page(data.page, fresh(), actor=PYTHON).key
    return milliseconds(lambda: site.post(f"pages/{key}/purge/"))


def edit(key: str) -> None:
    with ContextBank.edit(key) as page:
        page.increment("count")


COLD_READ = "import django; django.setup(); from contexts.bank import *; ContextBank.get_context_from_bank({!r})"

# By group: what is timed, how much it may grow, and the job. A job that gives a float has timed itself.
JOBS: dict[str, list[tuple[str, float, Callable[[Data], object]]]] = {
    "A page of 5,000 entries, and of 50,000": [
        ("Python: read", FLAT, lambda d: ContextBank.get_context_from_bank(d.page)),
        ("Python: edit one entry", FLAT, lambda d: edit(d.page)),
        ("Python: first read in a new process", LINEAR, lambda d: python("-c", COLD_READ.format(d.page))),
        ("Python: a stored run that reads it", FLAT, lambda d: succeed("read", d.question()["text"], page=d.page)),
        ("Python: export for SillyTavern", LINEAR, lambda d: export_page(d.page, "sillytavern", actor=PYTHON)),
        ("REST: select", FLAT, lambda d: site.post(f"pages/{d.page}/select/", d.question())),
        ("REST: select, with full-text search", LINEAR, lambda d: site.post(f"pages/{d.faq}/select/", d.question())),
        ("REST: list entries", FLAT, lambda d: site.get(f"pages/{d.page}/entries/")),
        ("REST: find entries by text", LINEAR, lambda d: site.get(f"pages/{d.page}/entries/?search={fresh()}")),
        ("REST: add an entry", FLAT, lambda d: site.post(f"pages/{d.page}/entries/", {"key": fresh()})),
        ("REST: list revisions", FLAT, lambda d: site.get(f"pages/{d.page}/revisions/")),
        ("REST: import from SillyTavern", LINEAR, lambda d: site.upload(f"pages/{fresh()}/import/", d.tavern)),
        ("REST: import it again", LINEAR, lambda d: site.upload(f"pages/{d.imported}/import/", d.tavern)),
        ("REST: export as JSON", LINEAR, lambda d: site.get(f"pages/{d.page}/export/?as=json")),
        ("REST: clone", LINEAR, lambda d: site.post(f"pages/{d.page}/clone/", {"key": fresh()})),
        ("REST: purge", LINEAR, purge),
        ("Admin: history", FLAT, lambda d: d.screen(d.page, "history/")),
        ("Admin: the revision that made the page", LINEAR, lambda d: d.screen(d.page, "history/1/")),
        ("Admin: health check", LINEAR, lambda d: d.screen(d.page, "health/")),
        ("Command: import CSV", LINEAR, lambda d: python("manage.py", "import_page", fresh(), d.sheet)),
        ("Command: export", LINEAR, lambda d: python("manage.py", "export_page", d.page)),
    ],
    "An entry appended to 1,000 times, and 10,000": [
        ("Python: append once more", LINEAR, lambda d: d.append(d.log)),
        ("Python: a stored run that reads it", LINEAR, lambda d: succeed("read", "Hello", page=d.log)),
        ("REST: list revisions", FLAT, lambda d: site.get(f"pages/{d.log}/revisions/")),
        ("Admin: history", FLAT, lambda d: d.screen(d.log, "history/")),
        ("Admin: the entry", LINEAR, lambda d: d.screen(d.log, "entry/?key=log")),
        ("REST: revert half of them", LINEAR, revert_half),
    ],
    "A conversation of 5,000 turns, and of 50,000": [
        ("Python: a stored run that adds to it", FLAT, lambda d: succeed("chat", "Hello", page=d.talk)),
        ("REST: the newest turns", FLAT, lambda d: site.get(f"pages/{d.talk}/turns/?order=newest")),
        ("Admin: the conversation", FLAT, lambda d: d.screen(d.talk, "conversation/")),
    ],
    "1,000 small pages, and 10,000": [
        ("Python: edit one", FLAT, lambda d: edit(d.crowd)),
        ("REST: list by prefix", FLAT, lambda d: d.crowd and site.get("pages/?prefix=player:")),
        ("Admin: list", FLAT, lambda d: d.crowd and site.admin("contexts/page/")),
    ],
    "100,000 runs, and 1,000,000": [
        ("Python: one more run", FLAT, lambda d: d.runs or succeed("read", "Hello", page="none")),
        ("REST: list", FLAT, lambda d: d.runs or site.get("runs/?pipeline=read")),
        ("REST: list the failed", FLAT, lambda d: d.runs or site.get("runs/?status=failed")),
        ("Admin: list", FLAT, lambda d: d.runs or site.admin("pipelines/run/")),
        ("Admin: home", FLAT, lambda d: d.runs or site.admin("")),
        (
            "Command: run a pipeline",
            FLAT,
            lambda d: d.runs or python("manage.py", "run_pipeline", "read", "--var=page=x"),
        ),
    ],
}


def median_time(job: Callable[[Data], object], data: Data) -> float:
    """After one call that makes its data: up to 25 calls, or as many as fit in a second."""
    job(data)
    samples: list[float] = []
    while len(samples) < 25 and sum(samples) < 1_000:
        started = time.perf_counter()
        own = job(data)
        samples.append(own if isinstance(own, float) else (time.perf_counter() - started) * 1000)
    return statistics.median(samples)


def main(word: str = "") -> None:
    page = "{{ vars.page }}"
    save_pipeline({"name": "read", "steps": [{"model": "preview", "page_keys": page}]}, actor=PYTHON)
    chat = {"model": "preview", "hooks": {"transform": [{"use": "set_text", "text": "Yes."}]}}
    save_pipeline({"name": "chat", "conversation": page, "steps": [chat]}, actor=PYTHON)
    sizes = Data(1), Data(10)
    for group, listed in JOBS.items():
        if jobs := [job for job in listed if word in f"{group} {job[0]}"]:
            heading(group)
            usual, large = ([median_time(job, data) for _, _, job in jobs] for data in sizes)
            for (what, limit, _), before, after in zip(jobs, usual, large, strict=True):
                figure = f"{before:,.1f} ms, then {after:,.1f}: {after / before:.1f}x"
                report(what, figure, f"at most {limit:g}x", after / before <= limit)


if __name__ == "__main__":
    main(*sys.argv[1:])
