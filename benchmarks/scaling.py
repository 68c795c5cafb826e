"""Runs a second against worker count, with a slow model, and what a run costs the workers and Postgres."""

import argparse
import random
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.harness import heading, report
from tests.faults.ledger import LedgerSite
from tests.support.fake_models import FakeOpenAI, Fault
from tests.support.stack import wait_for

# Each run reads and writes a page of its own, so none waits for another's turn.
STEP = {
    "model": "fake",
    "page_keys": ["{{ vars.page }}"],
    "hooks": {"transform": [{"use": "increment", "key": "visits"}]},
}
VISIT = {"name": "visit", "write_back": {"pages": ["{{ vars.page }}"]}, "steps": [STEP]}
QUEUE = """
from django.db import transaction
from pipelines.runs import start_run
with transaction.atomic():
    for number in range({}):
        start_run("visit", "Hello", vars={{"page": f"player:{{number}}"}}, wake=False)
"""
WARM_UP_SECONDS = 4


def count(site: LedgerSite, status: str) -> int:
    return site.sql("SELECT count(*) FROM pipelines_run WHERE status = %s", [status])[0][0]


def processor_seconds(*roots: psutil.Process) -> float:
    """Of the processes and their children, living or ended."""
    total = 0.0
    for process in (process for root in roots for process in (root, *root.children())):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(site: LedgerSite, workers: int, options: argparse.Namespace) -> None:
    while len(site.workers) < workers:
        site.start_worker()
    wait_for(lambda: all(map(site.is_serving, site.workers)), "the workers")
    ideal = workers * options.slots / options.model_seconds
    site.python(QUEUE.format(int(ideal * (WARM_UP_SECONDS + options.seconds + options.model_seconds + 2))))
    time.sleep(WARM_UP_SECONDS)

    def reading() -> tuple[float, ...]:
        spent = processor_seconds(*site.workers), processor_seconds(psutil.Process(site.pid("postgres")))
        return time.monotonic(), count(site, "succeeded"), *spent

    before = reading()
    busy = psutil.cpu_percent(options.seconds)
    seconds, runs, in_workers, in_postgres = (now - then for now, then in zip(reading(), before, strict=True))
    ((connections,),) = site.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    report(f"{workers} × {options.slots} slots", f"{runs / seconds:.1f} runs a second", f"slots allow {ideal:g}")
    each = f"workers {1000 * in_workers / runs:.1f} ms, Postgres {1000 * in_postgres / runs:.1f} ms"
    report("  processor time of a run", each)
    report("  load", f"{connections} connections, machine {busy:.0f}% busy")
    wait_for(lambda: not count(site, "queued") + count(site, "running"), "the queue to empty", timeout=600)
    assert not count(site, "failed")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--model-seconds", type=float, default=2)
    parser.add_argument("--seconds", type=float, default=12)
    options = parser.parse_args(arguments)
    heading(f"Scaling with a model that takes {options.model_seconds:g} s on average, on {psutil.cpu_count()} cores")
    with (
        tempfile.TemporaryDirectory(prefix="tpipe-scaling-") as folder,
        FakeOpenAI(lambda call: Fault.delay(options.model_seconds * random.uniform(0.5, 1.5))) as model,
        LedgerSite(folder, {"TPIPE_WORKER_SLOTS": str(options.slots)}) as site,
    ):
        site.start_parts().open_books(model.url, VISIT)
        for workers in sorted(options.workers):
            measure(site, workers, options)


if __name__ == "__main__":
    main()
