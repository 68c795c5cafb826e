"""What every benchmark shares: a throw-away site, interleaved timing and a table of results."""

import atexit
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def throwaway_site(**environment: str) -> Path:
    """Set Django up, with default settings, on a new embedded database. Call it before importing any model."""
    home = Path(tempfile.mkdtemp(prefix="tpipe-bench-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in ("DATABASE_URL", "CELERY_BROKER_URL", "AWS_BEARER_TOKEN_BEDROCK"):
        os.environ.pop(name, None)
    os.environ.update(
        TPIPE_HOME=str(home),
        DJANGO_SETTINGS_MODULE="tpipe_site.settings",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_EC2_METADATA_DISABLED="true",
        **environment,
    )
    import django
    from django.core.management import call_command

    django.setup()
    call_command("migrate", verbosity=0)
    return home


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def interleaved(contenders: Mapping[str, Callable[[], object]], rounds: int, *, batch: int = 1) -> dict[str, float]:
    """Median milliseconds of each, taking turns so that a noisy machine slows them alike, after one warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(rounds):
        for name, work in contenders.items():
            samples[name] += [milliseconds(work) for _ in range(batch)]
    return {name: statistics.median(times) for name, times in samples.items()}


def processor_percent(processes: Callable[[], list[psutil.Process]], seconds: float) -> float:
    """Of one core, by each thread's own clock. The usual clock's ticks are too coarse for an idle process."""

    def nanoseconds() -> dict[Path, int]:
        times = {}
        for file in (file for one in processes() for file in Path(f"/proc/{one.pid}/task").glob("*/schedstat")):
            with suppress(OSError):
                times[file] = int(file.read_text().split()[0])
        return times

    before = nanoseconds()
    time.sleep(seconds)
    return sum(now - before.get(thread, 0) for thread, now in nanoseconds().items()) / 1e7 / seconds


def heading(title: str) -> None:
    print(f"\n{title}", flush=True)


def report(what: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"  {what:<58} {figure:<44} {target:<22} {verdict}".rstrip(), flush=True)
