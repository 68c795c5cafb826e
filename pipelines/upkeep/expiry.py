"""Moving idle pages to the bin. A page is idle while nobody writes it and no run uses it."""

from datetime import datetime

from contexts.access import Actor
from contexts.services.pages import move_to_bin
from contexts.storage.connection import query
from contexts.storage.writing import lock_pages
from pipelines.runs.transactions import leased_transaction

BATCH = 100
EXPIRY = Actor("schedule", "expiry")

_EXPIRING = "deleted_at IS NULL AND options ? 'expire_after_days' AND NOT options ? 'is_template'"
_IDLE = f"""
    SELECT id, key FROM contexts_page WHERE {_EXPIRING} AND {{}}
    AND greatest(updated_at, used_at) < now() - (options->>'expire_after_days')::float8 * interval '1 day'
    ORDER BY id LIMIT {BATCH}
"""
_THESE = "id = ANY(%(pages)s::bigint[])"
# Runs do not write `used_at` as they read, or every run would queue on the row of a page that they all share.
_NOTE_USE = f"""
    WITH used AS (
        SELECT key, max(coalesce(finished_at, now())) AS at
        FROM pipelines_runpage JOIN pipelines_run AS run ON run.id = run_id WHERE {{}} GROUP BY key
    ), stale AS (
        SELECT id, at FROM contexts_page AS page JOIN used USING (key)
        WHERE {_EXPIRING} AND at > greatest(updated_at, used_at) FOR NO KEY UPDATE OF page SKIP LOCKED
    )
    UPDATE contexts_page AS page SET used_at = at FROM stale WHERE page.id = stale.id
"""


def expire_pages() -> None:
    after = 0
    while batch := dict(query(_IDLE.format("id > %(after)s::bigint"), {"after": after})):
        with leased_transaction(), lock_pages(batch.values(), EXPIRY) as pages:
            locked = {"pages": [page.row.pk for page in pages.values() if page.uid], "keys": list(pages)}
            query(_NOTE_USE.format("key = ANY(%(keys)s::text[])"), locked)
            for _, key in query(_IDLE.format(_THESE), locked):
                move_to_bin(pages[key], f"idle for {pages[key].settings.expire_after_days:g} days")
        after = max(batch)


def remember_use(before: datetime) -> None:
    """Call it before old runs are pruned, since a page may be allowed to idle for longer than runs are kept."""
    query(_NOTE_USE.format("run.created_at < %(before)s::timestamptz"), {"before": before})
