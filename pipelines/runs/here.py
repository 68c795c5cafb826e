"""Doing runs on the caller's thread, as durably as a worker would."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.db import connection, transaction
from django.db.transaction import TransactionManagementError

from contexts.access import Actor, current_actor
from contexts.core.errors import Conflict, NotFound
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
    _check_no_transaction()
    try:
        with borrowed_connection():
            if (compiled := store_run(run, actor, claim=True)) and run.attempt:
                this_worker.run_on_this_thread(Claim(run, lambda: compiled))
        return run_here(run)
    except KeyboardInterrupt:
        if not connection.in_atomic_block:
            # It may be in the middle of a statement.
            connection.close()
        with suppress(NotFound, Conflict):
            cancel_run(run.pk, actor=actor)
        raise


def run_here(run: Run) -> Run:
    """See a queued run to its end, in this process unless a worker gets to it first."""
    _check_no_transaction()
    while not run.is_finished:
        with borrowed_connection():
            if claim := claim_run(only=run.pk):
                this_worker.run_on_this_thread(claim)
        run = claim.run if claim else wait_for_run(run, 0.5)
    return run


def run_queued() -> None:
    """Run every run that can be claimed."""
    _check_no_transaction()
    try:
        while claim := claim_run():
            this_worker.run_on_this_thread(claim)
    finally:
        release_connection()


def _check_no_transaction() -> None:
    """As for Django's own durable blocks, the transaction around a test does not count."""
    if connection.in_atomic_block:
        try:
            with transaction.atomic(durable=True):
                pass
        except RuntimeError:
            raise TransactionManagementError(
                "A run commits each of its steps, so it cannot be done inside a transaction. Queue it with start_run."
            ) from None
