"""Two writes at the same moment."""

import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connections, transaction

from contexts.storage.connection import query


def during(first, second):
    """Start `second` when `first` has written but not committed, and commit once `second` has to wait."""

    def in_its_own_connection():
        try:
            return second()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as other, transaction.atomic():
        first()
        outcome = other.submit(in_its_own_connection)
        while not (outcome.done() or query(_WAITING_FOR_US)):
            time.sleep(0.01)
    return outcome.result()


_WAITING_FOR_US = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
