"""Claiming runs, keeping them by lease, and freeing those whose worker has gone."""

import uuid
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db import IntegrityError, transaction

from contexts.storage.connection import query
from pipelines.conf import lease_seconds, worker_slots
from pipelines.models import Run
from pipelines.runs.ending import end_run
from pipelines.runs.waking import wake_workers
from pipelines.services.catalogue import MODELS_STAMP_SQL

# A run that has lost this many workers in a row is a suspect. A worker holds one suspect at a time, so that
# a run which kills its worker does not take the same bystanders with it until they fail too.
SUSPECT_LOSSES = 2
MAX_LOSSES = 5

# What stands before the turn `mine`: a held one, or an earlier live one. An unstarted scheduled run blocks nobody.
BLOCKERS = """
    (SELECT run_id FROM pipelines_turn AS other WHERE other.key = mine.key AND other.held LIMIT 1)
    UNION ALL
    (SELECT run_id FROM pipelines_turn AS other WHERE other.key = mine.key AND other.live
        AND (other.queued_at, other.run_id) < (CASE WHEN mine.live THEN mine.queued_at ELSE 'infinity' END, mine.run_id)
        ORDER BY other.queued_at, other.run_id LIMIT 1)
"""
_RUNNABLE = f"""
    FROM pipelines_run AS run WHERE status = 'queued' AND NOT EXISTS (
        SELECT FROM pipelines_turn AS mine WHERE mine.run_id = run.id AND NOT mine.held AND EXISTS ({BLOCKERS}) OFFSET 0
    )
"""
_COLUMNS = [field.attname for field in Run._meta.concrete_fields]
_CLAIM = f"""
    WITH next AS MATERIALIZED (
        SELECT id {_RUNNABLE} AND priority <= %(priority)s::smallint AND losses < %(losses)s::int {{only}}
        ORDER BY priority, queued_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
    ), turns AS (
        UPDATE pipelines_turn SET held = true WHERE run_id = (SELECT id FROM next) AND NOT held
    )
    UPDATE pipelines_run AS run SET status = 'running', attempt = attempt + 1,
        lease_until = clock_timestamp() + make_interval(secs => %(lease)s::float8),
        started_at = coalesce(started_at, clock_timestamp()),
        deadline = coalesce(deadline, clock_timestamp() + make_interval(secs => timeout))
    WHERE id = (SELECT id FROM next)
    RETURNING (SELECT created_at FROM pipelines_pipelineversion WHERE id = version_id), {MODELS_STAMP_SQL},
        {", ".join(_COLUMNS)}
"""
_CLAIM_NEXT = _CLAIM.format(only="")
_CLAIM_ONE = _CLAIM.format(only="AND id = %(only)s::uuid")
_RENEW = """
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
    TABLE mine
"""
# Just after the database has restarted, every lease looks lapsed though its worker may be well.
_OVERDUE = """
    SELECT id, attempt, losses, timeout, clock_timestamp() < lease_until FROM pipelines_run
    WHERE status = 'running' AND (
        deadline < clock_timestamp() AND clock_timestamp() < lease_until OR lease_until < clock_timestamp()
        AND pg_postmaster_start_time() < clock_timestamp() - make_interval(secs => least(%(lease)s::float8, 10))
    )
"""
# The clock starts again, so that an outage does not use up the run's time. Losses bound how often that can happen.
_REQUEUE = """
    UPDATE pipelines_run SET status = 'queued', losses = losses + %(lost)s::int, lease_until = NULL, deadline = NULL
    WHERE id = %(run)s::uuid AND attempt = %(attempt)s::int AND status = 'running' RETURNING id
"""


class Claim(NamedTuple):
    run: Run
    version_created: datetime
    models_stamp: str


def claim_run(*, scheduled: bool = True, suspect: bool = True, only: uuid.UUID | None = None) -> Claim | None:
    """The next run that can start: live before scheduled, then oldest."""
    parameters = {
        "priority": int(Run.Priority.SCHEDULED if scheduled else Run.Priority.LIVE),
        "losses": 2**31 - 1 if suspect else SUSPECT_LOSSES,
        "lease": lease_seconds(),
        "only": only,
    }
    while True:
        try:
            rows = query(_CLAIM_ONE if only else _CLAIM_NEXT, parameters)
            break
        except IntegrityError:
            # Another worker took a turn on the same page in the same instant.
            continue
    if not rows:
        return None
    version_created, stamp, *values = rows[0]
    run = Run.from_db(None, _COLUMNS, values)
    run.called_versions, run.page_prefixes = map(msgspec.json.decode, (run.called_versions, run.page_prefixes))
    return Claim(run, version_created, stamp)


def renew_leases(worker: str | None, held: Iterable[tuple[uuid.UUID, int]]) -> set[tuple[uuid.UUID, int]]:
    """Gives those of the attempts that this worker still holds."""
    attempts = msgspec.json.encode([{"id": run_id, "attempt": attempt} for run_id, attempt in held]).decode()
    return set(query(_RENEW, {"worker": worker, "held": attempts, "lease": lease_seconds()}))


def requeue(run_id: uuid.UUID, attempt: int, *, lost: bool) -> None:
    """Let another attempt carry on from the run's checkpoints. It keeps its turns."""
    query(_REQUEUE, {"run": run_id, "attempt": attempt, "lost": int(lost)})


def sweep() -> None:
    """Free the runs of dead workers, end those out of time, and make up for any lost wake-ups."""
    lease = {"lease": lease_seconds()}
    if query(f"{_OVERDUE} LIMIT 1", lease):
        with transaction.atomic():
            for run_id, attempt, losses, timeout, timed_out in query(f"{_OVERDUE} FOR UPDATE SKIP LOCKED", lease):
                if timed_out:
                    end_run(run_id, Run.Status.FAILED, error=f"The run timed out after {timeout:g} s.")
                elif losses + 1 >= MAX_LOSSES:
                    error = (
                        f"Its worker was lost {MAX_LOSSES} times in a row at the same step, so the run was given up."
                    )
                    end_run(run_id, Run.Status.FAILED, error=error)
                else:
                    requeue(run_id, attempt, lost=True)
    runnable = query(
        f"SELECT count(*) FROM (SELECT {_RUNNABLE} LIMIT %(most)s::int) AS found", {"most": worker_slots()}
    )
    wake_workers(runnable[0][0])
