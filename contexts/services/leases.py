"""Remote banks take turns at a page, first come first served. A lease binds nobody else."""

import time
from collections.abc import Sequence
from datetime import timedelta

from contexts.access import Actor
from contexts.core.checks import check_key
from contexts.core.json_io import json_text
from contexts.services.receipts import digest_of
from contexts.storage.connection import query, release_connection
from contexts.storage.writing import lock_pages

LEASE = timedelta(seconds=12)
# How long one request waits. It is taken from the lease, which runs from the start of the request.
WAIT_SECONDS = 2.0

_KEYS = "SELECT json_array_elements_text(%(keys)s::json)"
_SWEEP = """
    DELETE FROM contexts_leaseticket WHERE id = ANY(ARRAY(
        SELECT id FROM contexts_leaseticket WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED
    ))
"""
_JOIN = f"""
    INSERT INTO contexts_leaseticket (page_key, holder, expires_at)
    SELECT key, %(holder)s, clock_timestamp() + %(lease)s::interval FROM ({_KEYS}) AS wanted(key)
    ON CONFLICT (holder, page_key) DO UPDATE SET expires_at = excluded.expires_at
"""
_AHEAD = """
    SELECT count(*) FROM contexts_leaseticket AS mine JOIN contexts_leaseticket AS other USING (page_key)
    WHERE mine.holder = %(holder)s AND other.id < mine.id AND other.expires_at > clock_timestamp()
"""


def take_lease(keys: Sequence[str], holder: str, *, actor: Actor) -> bool:
    """Wait a moment for the lease. If it does not come, asking again keeps the holder's place."""
    ticket = _ticket(check_key(holder, "holder"), actor)
    # Under the pages' locks, so that two holders stand in the same order in every queue that they share.
    with lock_pages(keys, actor) as pages:
        # A ticket is worthless after a crash, so nothing waits for the disk.
        query("SET LOCAL synchronous_commit = off")
        query(_SWEEP)
        query(_JOIN, ticket | {"keys": json_text(list(pages)), "lease": LEASE})
    started = time.monotonic()
    while ahead := query(_AHEAD, ticket)[0][0]:
        if (waited := time.monotonic() - started) > WAIT_SECONDS:
            return False
        release_connection()
        time.sleep(min(0.003 * ahead + waited / 20, 0.25))
    return True


def release_lease(holder: str, *, actor: Actor) -> None:
    query("DELETE FROM contexts_leaseticket WHERE holder = %(holder)s", _ticket(holder, actor))


def _ticket(holder: str, actor: Actor) -> dict[str, object]:
    return {"holder": digest_of(actor, holder)}
