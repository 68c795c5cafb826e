"""Working through the deliveries that are due, on threads that neither the tick nor any run waits for."""

import logging
import threading
from collections import defaultdict
from datetime import timedelta
from http import HTTPStatus

from django.db import connection
from django.db.models.functions import Now

from contexts.storage.connection import query, release_connection
from pipelines.conf import webhook_seconds
from pipelines.models import Delivery
from pipelines.webhooks.posting import post

log = logging.getLogger(__name__)

# Seconds before each further attempt: a little over three days in all.
BACK_OFF = (5, 30, 300, 1_800, 7_200, 18_000, 36_000, 50_400, 72_000, 86_400)
# Each webhook has its own, so that one which is slow holds up no other.
SENDERS_PER_WEBHOOK = 4

_DUE = """
    SELECT id FROM pipelines_delivery WHERE webhook_id = {} AND status = 'pending' AND due_at <= statement_timestamp()
    ORDER BY due_at
"""
_WAITING = f"""
    SELECT webhook.id FROM pipelines_webhook AS webhook,
    LATERAL ({_DUE.format("webhook.id")} LIMIT {SENDERS_PER_WEBHOOK}) AS due
"""
_CLAIM = f"""
    WITH next AS MATERIALIZED ({_DUE.format("%(webhook)s::bigint")} LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
    UPDATE pipelines_delivery SET attempts = attempts + 1, result = '',
        due_at = clock_timestamp() + make_interval(secs => %(lease)s::float8)
    WHERE id = (TABLE next) RETURNING id
"""

_senders: dict[int, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(SENDERS_PER_WEBHOOK))


def start_senders() -> list[threading.Thread]:
    started = []
    for (webhook_id,) in query(_WAITING):
        if (room := _senders[webhook_id]).acquire(blocking=False):
            sender = threading.Thread(target=_send_all, args=(webhook_id, room), name="webhook", daemon=True)
            try:
                sender.start()
            except RuntimeError:
                room.release()
                raise
            started.append(sender)
    return started


def _send_all(webhook_id: int, room: threading.Semaphore) -> None:
    try:
        while claimed := query(_CLAIM, {"webhook": webhook_id, "lease": 2 * webhook_seconds()}):
            # A purge may have removed it since.
            for delivery in Delivery.objects.select_related("webhook").filter(pk=claimed[0][0]):
                _attempt(delivery)
    except Exception:
        log.exception("A webhook's deliveries were interrupted. They will be tried again")
    finally:
        room.release()
        connection.close()


def _attempt(delivery: Delivery) -> None:
    release_connection()
    answer = post(delivery)
    ours = Delivery.objects.filter(pk=delivery.pk, attempts=delivery.attempts, status=Delivery.Status.PENDING)
    if 200 <= answer.status < 300:
        ours.update(status=Delivery.Status.DELIVERED, result=answer.said)
    elif answer.status == HTTPStatus.GONE or delivery.attempts > len(BACK_OFF):
        ours.update(status=Delivery.Status.FAILED, result=answer.said)
    else:
        ours.update(due_at=Now() + timedelta(seconds=BACK_OFF[max(delivery.attempts, 1) - 1]), result=answer.said)
