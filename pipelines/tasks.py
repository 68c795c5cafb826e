"""Celery's entry points. None of them carries work: they only say when to look in the database."""

from typing import Any

from celery import shared_task, signals

from pipelines.conf import worker_slots
from pipelines.runs import retention
from pipelines.runs.queue import sweep
from pipelines.runs.waking import WORK_TASK
from pipelines.runs.worker import this_worker
from pipelines.schedules.firing import fire_due


@shared_task(name=WORK_TASK, ignore_result=True)
def work() -> None:
    this_worker.work()


@shared_task(ignore_result=True)
def tick() -> None:
    sweep()
    fire_due()


@shared_task(ignore_result=True)
def prune() -> None:
    retention.prune()


@signals.worker_init.connect
def _size_slots(sender: Any, **_: Any) -> None:
    # Threads are left over for the tick, however few the worker was started with.
    threads = sender.concurrency or 1
    this_worker.slots = min(worker_slots(), max(threads - (2 if threads > 4 else 1), 1))


@signals.worker_ready.connect
def _start_serving(**_: Any) -> None:
    this_worker.serve()


@signals.worker_shutting_down.connect
def _drain(**_: Any) -> None:
    this_worker.draining.set()


@signals.worker_shutdown.connect
def _retire(**_: Any) -> None:
    this_worker.retire()
