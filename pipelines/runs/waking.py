"""Telling workers that there may be something to claim."""

import logging

from celery import current_app
from django.db import transaction

log = logging.getLogger(__name__)

WORK_TASK = "pipelines.tasks.work"


def wake_workers(count: int = 1) -> None:
    """After the current transaction, if there is one. A lost message delays a run until the next sweep, no more."""

    def send() -> None:
        try:
            for _ in range(count):
                current_app.send_task(WORK_TASK, ignore_result=True, retry=False, expires=60)
        except Exception as error:
            log.warning("Could not wake a worker: %s", error)

    if count:
        transaction.on_commit(send)
