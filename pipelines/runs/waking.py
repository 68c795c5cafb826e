"""Telling a worker that there may be something to claim."""

import logging
import threading
import time

from celery import current_app
from django.db import transaction

log = logging.getLogger(__name__)

WORK_TASK = "pipelines.tasks.work"
RETRY_SECONDS = 2
# A woken worker keeps looking for this long, so no other message is needed meanwhile. One costs as much as a run.
ALERT_SECONDS = 0.05

# Trying a broker that is down takes seconds, so one thread does that and callers send nothing meanwhile.
_broker_down = threading.Lock()
_quiet_until = 0.0


def wake_workers() -> None:
    """After the current transaction, if there is one. Workers also look by themselves, so a message may be lost."""
    transaction.on_commit(_send_unless_just_sent)


def _send_unless_just_sent() -> None:
    global _quiet_until
    if (now := time.monotonic()) >= _quiet_until:
        _quiet_until = now + ALERT_SECONDS
        _send()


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
