"""Runs of stored pipelines. Postgres is the truth; a Celery message only wakes a worker.

Accepting a run: `starting`, `known_pages`, `waking`. Cancelling and retrying it: `control`.
Doing it: `worker` claims from `queue`, keeps `leases`, and has `attempt` run the engine on a `durable` host,
which stores `checkpoints`. `here` does the same on the caller's thread.
Ending it: `ending`, with `new_pages` and `follow_ups`. Erasing it: `purging`.
Watching it: `progress` publishes text, `waiting` hears the news, and `feed` turns that into events.
"""

from pipelines.runs.control import cancel_run, get_run, retry_run, waiting_for
from pipelines.runs.here import run_here, run_now, run_queued
from pipelines.runs.starting import start_run, start_trial
from pipelines.runs.waiting import wait_for_run
from pipelines.runs.worker import worker_is_alive

__all__ = [
    "cancel_run",
    "get_run",
    "retry_run",
    "run_here",
    "run_now",
    "run_queued",
    "start_run",
    "start_trial",
    "wait_for_run",
    "waiting_for",
    "worker_is_alive",
]
