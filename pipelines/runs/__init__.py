"""Runs of stored pipelines. Postgres is the truth; a Celery message only wakes a worker."""

from pipelines.runs.control import cancel_run, get_run, retry_run, waiting_for
from pipelines.runs.starting import start_run, start_trial
from pipelines.runs.waiting import wait_for_run
from pipelines.runs.worker import run_here, run_queued, worker_is_alive

__all__ = [
    "cancel_run",
    "get_run",
    "retry_run",
    "run_here",
    "run_queued",
    "start_run",
    "start_trial",
    "wait_for_run",
    "waiting_for",
    "worker_is_alive",
]
