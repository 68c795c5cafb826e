"""Doing runs on the caller's thread, as durably as a worker would."""

from collections.abc import Mapping
from typing import Any

from contexts.access import Actor, current_actor
from contexts.storage.connection import borrowed_connection, release_connection
from pipelines.models import Run
from pipelines.runs.control import cancel_run
from pipelines.runs.queue import Claim, claim_run
from pipelines.runs.starting import requested_run, store_run
from pipelines.runs.waiting import wait_for_run
from pipelines.runs.worker import this_worker


def run_now(name: str, text: str = "", vars: Mapping[str, Any] | None = None, *, actor: Actor | None = None) -> Run:
    """Run a stored pipeline, and give the run once it has ended. Ctrl-C cancels it."""
    actor = actor or current_actor.get()
    run = requested_run(name, text, vars, (), actor, {})
    with borrowed_connection():
        compiled = store_run(run, actor, claim=True)
        try:
            if compiled and run.attempt:
                this_worker.run_on_this_thread(Claim(run, lambda: compiled))
            return run_here(run)
        except KeyboardInterrupt:
            cancel_run(run.pk, actor=actor)
            raise


def run_here(run: Run) -> Run:
    """See a queued run to its end, in this process unless a worker gets to it first."""
    while not run.is_finished:
        with borrowed_connection():
            if claim := claim_run(only=run.pk):
                this_worker.run_on_this_thread(claim)
        run = claim.run if claim else wait_for_run(run, 0.5)
    return run


def run_queued() -> None:
    """Run every run that can be claimed."""
    try:
        while claim := claim_run():
            this_worker.run_on_this_thread(claim)
    finally:
        release_connection()
