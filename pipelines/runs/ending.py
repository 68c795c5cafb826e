"""The one way that a run ends, whoever ends it."""

import logging
import uuid
from collections.abc import Iterable
from functools import partial

import msgspec
from django.db import transaction
from django.dispatch import Signal

from contexts.core.limits import json_text
from contexts.core.writeback import WriteResult
from contexts.storage.connection import query
from pipelines.engine.model import Usage
from pipelines.models import Run
from pipelines.observing import current_run
from pipelines.runs.follow_ups import start_follow_ups
from pipelines.runs.queue import FRONT_OF_LINE
from pipelines.runs.transactions import leased_transaction

log = logging.getLogger(__name__)

CHANNEL = "tpipe_runs"
# Sent by the process that ended the run, once that is committed.
run_ended = Signal()


def set_usage(value: str) -> str:
    """`value` is the SQL of a field of `Usage`, as a format. Totals are set, not added to, so a repeat is harmless."""
    totals = {"input_tokens": "bigint", "output_tokens": "bigint", "cached_tokens": "bigint", "cost": "float8"}
    raised = [f"{name} = greatest(pipelines_run.{name}, {value.format(name)}::{kind})" for name, kind in totals.items()]
    return ", ".join([*raised, f"usage_estimated = usage_estimated OR {value.format('estimated')}::boolean"])


SET_USAGE = set_usage("%({})s")
_END = f"""
    WITH ended AS (
        UPDATE pipelines_run SET status = %(status)s, output = %(output)s, error = %(error)s, writes_json = %(writes)s,
            finished_at = clock_timestamp(), lease_until = NULL, parked = false, {SET_USAGE}
        WHERE id = %(run)s::uuid AND (NOT has_follow_ups OR %(follow_ups_seen_to)s::boolean) AND (
            status = 'running' AND attempt = %(attempt)s::int
            OR status IN ('queued', 'running') AND %(attempt)s::int < 0
        )
        RETURNING id, pipeline_name, extract(epoch FROM finished_at - started_at)::float8 AS seconds
    ), left_lines AS (
        DELETE FROM pipelines_pageturn WHERE run_id IN (SELECT id FROM ended) RETURNING key
    ), moved_up AS (
        UPDATE pipelines_run SET parked = false WHERE id = ANY(ARRAY(
            SELECT run.id FROM left_lines, unnest(ARRAY[true, false]) AS kind, LATERAL (
                SELECT run_id FROM pipelines_pageturn WHERE key = left_lines.key AND live = kind
                AND run_id <> %(run)s::uuid ORDER BY queued_at, run_id LIMIT {FRONT_OF_LINE}
            ) AS front, LATERAL (
                SELECT id FROM pipelines_run WHERE id = front.run_id AND parked FOR NO KEY UPDATE SKIP LOCKED
            ) AS run
        ))
    ), written AS (
        INSERT INTO pipelines_runpage (run_id, key, uid, written)
        SELECT id, key, '', true FROM ended, json_array_elements_text(%(pages)s::json) AS key
        ON CONFLICT (run_id, key) DO UPDATE SET written = true
    )
    SELECT pg_notify('{CHANNEL}', id::text), pipeline_name, seconds FROM ended
"""


def end_run(
    run_id: uuid.UUID,
    status: Run.Status,
    *,
    attempt: int | None = None,
    output: str | None = None,
    error: str = "",
    writes: Iterable[WriteResult] = (),
    usage: Usage | None = None,
) -> bool:
    """Gives False, having done nothing, if it had ended or `attempt` no longer holds it."""
    writes = list(writes)
    pages = {write.page for write in writes if write.status in ("applied", "held")}
    outcome = {
        "run": run_id,
        "status": str(status),
        "attempt": -1 if attempt is None else attempt,
        "output": output,
        "error": error,
        "writes": json_text(writes),
        "pages": json_text(pages),
        **msgspec.structs.asdict(usage or Usage()),
    }
    is_cancelled = status == Run.Status.CANCELLED
    # Most runs have no follow-ups, and end in this one statement. It leaves alone a run that has some.
    ended = query(_END, outcome | {"follow_ups_seen_to": is_cancelled})
    if not ended and not is_cancelled:
        with leased_transaction():
            if ended := query(_END, outcome | {"follow_ups_seen_to": True}):
                start_follow_ups(run_id)
    for _, pipeline, seconds in ended:
        transaction.on_commit(partial(_announce, str(run_id), pipeline, str(status), seconds, writes))
    return bool(ended)


def _announce(run_id: str, pipeline: str, status: str, seconds: float | None, writes: list[WriteResult]) -> None:
    if (here := current_run.get()) and here.id == run_id:
        here.status = status
    # The error is left out, since it may quote users' text.
    log.info("The run %s", status, extra={"run_id": run_id, "pipeline": pipeline, "seconds": seconds})
    run_ended.send_robust(Run, run_id=run_id, pipeline=pipeline, status=status, seconds=seconds, writes=writes)
