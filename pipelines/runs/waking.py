"""Telling a worker that there may be something to claim."""

import logging

from celery import current_app
from django.db import transaction

log = logging.getLogger(__name__)

WORK_TASK = "pipelines.tasks.work"


def wake_workers() -> None:
    """After the current transaction, if there is one. Workers also look by themselves, so a message may be lost."""
    transaction.on_commit(_send)


def _send() -> None:
    try:
        current_app.send_task(WORK_TASK, ignore_result=True, retry=False, expires=60)
    except Exception as error:
        log.warning("Could not wake a worker: %s", error)
