"""Transactions on a worker, which may be paused or lose the database at any moment."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError, transaction

from contexts.storage.connection import query
from pipelines.conf import lease_seconds

MIN_IDLE_SECONDS = 5


@contextmanager
def leased_transaction() -> Iterator[None]:
    """One that Postgres ends if this process falls silent inside it, so that a paused worker keeps no locks."""
    with transaction.atomic():
        limit = f"{max(lease_seconds(), MIN_IDLE_SECONDS) * 1000:.0f}"
        query("SELECT set_config('idle_in_transaction_session_timeout', %(limit)s, true)", {"limit": limit})
        yield


def is_outage(error: BaseException) -> bool:
    """Whether the same statements may well succeed on a new connection."""
    state = getattr(error.__cause__, "sqlstate", None) or ""
    ended_for_idling, too_big = state == "25P03", state.startswith("54")
    return ended_for_idling or (isinstance(error, OperationalError | InterfaceError) and not too_big)
