"""Keeping a run by lease, and what becomes of it when its worker lets go or is lost."""

import uuid
from collections.abc import Iterable

from contexts.core.json_io import json_text
from contexts.storage.connection import query
from contexts.storage.purged import NEWEST_PURGE, drop_purged_pages
from pipelines.conf import lease_seconds
from pipelines.models import Run
from pipelines.runs.ending import end_run
from pipelines.runs.transactions import MIN_IDLE_SECONDS, leased_transaction
from pipelines.runs.waking import wake_workers

MAX_LOSSES = 6

_RENEW = f"""
    WITH worker AS (
        INSERT INTO pipelines_worker (name, alive_until)
        SELECT %(worker)s::text, clock_timestamp() + make_interval(secs => %(lease)s::float8)
        WHERE %(worker)s::text IS NOT NULL
        ON CONFLICT (name) DO UPDATE SET alive_until = excluded.alive_until
    ), mine AS MATERIALIZED (
        SELECT run.id, run.attempt FROM json_to_recordset(%(held)s::json) AS held(id uuid, attempt int)
        JOIN pipelines_run AS run USING (id, attempt) WHERE status = 'running'
    ), renewed AS (
        -- A row that is locked is being written by its own worker, and waiting for it would let the others lapse.
        UPDATE pipelines_run SET lease_until = clock_timestamp() + make_interval(secs => %(lease)s::float8)
        WHERE id IN (
            SELECT id FROM pipelines_run WHERE (id, attempt) IN (TABLE mine) AND status = 'running'
            FOR NO KEY UPDATE SKIP LOCKED
        )
    )
    TABLE mine UNION ALL SELECT NULL, {NEWEST_PURGE}
"""
# Just after the database has restarted, every lease looks lapsed though its worker may be well.
_LAPSED = """
    SELECT id, attempt FROM pipelines_run WHERE status = 'running' AND lease_until < clock_timestamp()
    AND pg_postmaster_start_time() < clock_timestamp() - make_interval(secs => %(grace)s::float8)
"""
_REQUEUE = f"""
    UPDATE pipelines_run SET status = 'queued', losses = losses + %(lost)s::int, lease_until = NULL
    WHERE id = %(run)s::uuid AND attempt = %(attempt)s::int AND status = 'running'
    AND losses + %(lost)s::int < {MAX_LOSSES} RETURNING id
"""


def renew_leases(worker: str | None, held: Iterable[tuple[uuid.UUID, int]]) -> set[tuple[uuid.UUID, int]]:
    """Gives those of the attempts that this worker still holds."""
    attempts = json_text([{"id": run_id, "attempt": attempt} for run_id, attempt in held])
    mine = dict(query(_RENEW, {"worker": worker, "held": attempts, "lease": lease_seconds()}))
    drop_purged_pages(mine.pop(None))
    return set(mine.items())


def hand_back(run_id: uuid.UUID, attempt: int, *, lost: bool) -> None:
    """Let another attempt carry on from the run's checkpoints, unless too many have been lost. It keeps its turns."""
    if query(_REQUEUE, {"run": run_id, "attempt": attempt, "lost": int(lost)}):
        wake_workers()
    else:
        error = f"Its worker was lost {MAX_LOSSES} times in a row at the same step, so the run was given up."
        end_run(run_id, Run.Status.FAILED, attempt=attempt, error=error)


def free_lapsed_runs() -> None:
    grace = {"grace": min(max(lease_seconds(), MIN_IDLE_SECONDS), 15)}
    if query(f"{_LAPSED} LIMIT 1", grace):
        with leased_transaction():
            for run_id, attempt in query(f"{_LAPSED} FOR NO KEY UPDATE SKIP LOCKED", grace):
                hand_back(run_id, attempt, lost=True)
