"""Telling a worker that there may be something to claim."""

import logging
import threading
import time

from celery import current_app
from django.db import transaction

log = logging.getLogger(__name__)

WORK_TASK = "pipelines.tasks.work"
RETRY_SECONDS = 2
BURST_SECONDS = 0.01

# Trying a broker that is down takes seconds, so one thread does that and callers send nothing meanwhile.
_broker_down = threading.Lock()


def wake_workers() -> None:
    """After the current transaction, if there is one. Workers also look by themselves, so a message may be lost."""
    transaction.on_commit(_burst.ask)


class _Burst:
    """One message makes a worker claim all that it can, so a burst needs its first at once and one more after it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._quiet_until = 0.0
        self._later: threading.Timer | None = None

    def ask(self) -> None:
        now = time.monotonic()
        with self._lock:
            if now < self._quiet_until:
                if self._later is None:
                    self._later = threading.Timer(self._quiet_until - now, self._send_later)
                    self._later.start()
                return
            self._quiet_until = now + BURST_SECONDS
        _send()

    def _send_later(self) -> None:
        with self._lock:
            self._later, self._quiet_until = None, time.monotonic() + BURST_SECONDS
        _send()


_burst = _Burst()


def _send() -> None:
    if not _broker_down.locked() and not _sent() and _broker_down.acquire(blocking=False):
        threading.Thread(target=_wait_for_broker, name="broker", daemon=True).start()


def _sent() -> bool:
    try:
        current_app.send_task(WORK_TASK, ignore_result=True, retry=False, expires=60)
    except Exception as error:
        log.warning("Could not wake a worker: %s", error)
        return False
    return True


def _wait_for_broker() -> None:
    while not _sent():
        time.sleep(RETRY_SECONDS)
    _broker_down.release()
