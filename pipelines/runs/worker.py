"""One process's share of the runs: its slots, its heartbeat, and taking a claimed run to its end."""

import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress

from django.db import DatabaseError, InterfaceError, connection
from django.db.models.functions import Now

from contexts.access import current_actor
from contexts.core.errors import ContextError
from contexts.storage.connection import borrowed_connection, release_connection
from pipelines import models
from pipelines.conf import lease_seconds, worker_slots
from pipelines.engine.errors import Interrupted, PipelineError
from pipelines.models import Run
from pipelines.providers.secrets import scrub
from pipelines.runs.durable import DurableHost
from pipelines.runs.queue import SUSPECT_LOSSES, Claim, claim_run, renew_leases, requeue
from pipelines.runs.waiting import wait_for_run
from pipelines.runs.waking import wake_workers
from pipelines.services.catalogue import compiled_for

log = logging.getLogger(__name__)

# While runs are under way, the heartbeat is also how a worker learns that one was cancelled.
BUSY_BEAT_SECONDS = 1.0


class Worker:
    def __init__(self) -> None:
        self.slots: int | None = None
        self.draining = threading.Event()
        self._serving = False
        self._lock = threading.Lock()
        self._claiming = threading.Lock()
        self._busy = 0
        self._missed = False
        self._hosts: set[DurableHost] = set()
        self._heart: threading.Thread | None = None

    @property
    def name(self) -> str:
        return f"{socket.gethostname()}:{os.getpid()}"

    def serve(self) -> None:
        """Keep beating while idle too, which is how the site knows that runs can be served."""
        self._serving = True
        self._start_heart()

    def retire(self) -> None:
        self._serving = False
        with suppress(DatabaseError, InterfaceError), borrowed_connection():
            models.Worker.objects.filter(name=self.name).delete()

    def work(self) -> None:
        """Take a slot, if one is free, and run whatever can be claimed until there is nothing."""
        with self._lock:
            if self._busy >= (self.slots or worker_slots()):
                self._missed = True
                return
            self._busy += 1
        try:
            while not self.draining.is_set() and (self.run_next() or self._take_missed_wake_up()):
                pass
        finally:
            with self._lock:
                self._busy -= 1
            release_connection()

    def _take_missed_wake_up(self) -> bool:
        with self._lock:
            missed, self._missed = self._missed, False
        return missed

    def run_next(self, only: uuid.UUID | None = None) -> bool:
        # One claim at a time, so that the limits on scheduled and suspect runs hold. The connection comes first,
        # or threads that hold one could all be waiting behind a thread that has none.
        connection.ensure_connection()
        with self._claiming:
            slots = self.slots or worker_slots()
            rows = [host.row for host in list(self._hosts)]
            scheduled = sum(row.priority == Run.Priority.SCHEDULED for row in rows) < max(slots - -(-slots // 4), 1)
            claim = claim_run(scheduled=scheduled, suspect=all(row.losses < SUSPECT_LOSSES for row in rows), only=only)
            if claim is None:
                return False
            host = DurableHost(claim.run, self.draining)
            self._hosts.add(host)
        self._start_heart()
        acting = current_actor.set(host.actor)
        try:
            self._see_through(claim, host)
        except Interrupted:
            with suppress(DatabaseError, InterfaceError):
                requeue(claim.run.pk, claim.run.attempt, lost=not self.draining.is_set())
                wake_workers(int(self.draining.is_set()))
        finally:
            current_actor.reset(acting)
            host.stopped.set()
            self._hosts.discard(host)
        return True

    def _see_through(self, claim: Claim, host: DurableHost) -> None:
        run = claim.run
        try:
            compiled = host.patiently(lambda: compiled_for(run, claim.version_created, claim.models_stamp))
            host.patiently(host.load)
            compiled.pipeline.execute(run.input, run.vars, host)
        except PipelineError as error:
            host.fail(scrub(str(error)))
        except ContextError as error:
            host.fail(f"The pipeline can no longer be run: {error}")
        except Exception as error:
            log.exception("Run %s failed unexpectedly", run.pk)
            host.fail(scrub(f"Unexpected {type(error).__name__}: {error}"))

    def _start_heart(self) -> None:
        with self._lock:
            if self._heart is None:
                self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
                self._heart.start()

    def _beat(self) -> None:
        last = float("-inf") if self._serving else time.monotonic()
        while True:
            interval = lease_seconds() / 4
            hosts = list(self._hosts)
            if time.monotonic() - last >= (min(interval, BUSY_BEAT_SECONDS) if hosts else interval):
                with self._lock:
                    if not self._hosts and not self._serving:
                        self._heart = None
                        return
                if self._renew(hosts):
                    last = time.monotonic()
            time.sleep(min(interval, BUSY_BEAT_SECONDS) / 2)

    def _renew(self, hosts: list[DurableHost]) -> bool:
        try:
            held = renew_leases(
                self.name if self._serving else None, [(host.row.pk, host.row.attempt) for host in hosts]
            )
        except Exception as error:
            log.warning("The heartbeat could not reach the database: %s", error)
            return False
        finally:
            connection.close()
        for host in hosts:
            if (host.row.pk, host.row.attempt) not in held:
                host.stopped.set()
        return True


this_worker = Worker()


def run_queued() -> None:
    """Run, in this thread, every run that can be claimed."""
    this_worker.work()


def run_here(run: Run) -> Run:
    """See one run to its end, in this process unless a worker gets to it first."""
    while not run.is_finished:
        with borrowed_connection():
            ran = this_worker.run_next(only=run.pk)
        run = wait_for_run(run, 0 if ran else 0.5)
    return run


def worker_is_alive() -> bool:
    return models.Worker.objects.filter(alive_until__gt=Now()).exists()
