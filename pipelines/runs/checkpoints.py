"""Storing checkpoints, which is most of what a step costs.

A run that is alone sends its checkpoint and builds the next prompt while Postgres commits. Runs that have one at the
same time share a commit. Either way a run waits for that commit before its next model call or hook.
"""

from collections.abc import Callable
from typing import Any

from contexts.storage.ahead import SentAhead
from pipelines.runs.together import RunStatement, join_batch, may_join_batch

# The parameters of `CHECKPOINT`.
Checkpoint = dict[str, Any]

STEP_COLUMNS = {"path": "text", "visit": "int", "reusable": "boolean", "record": "text"}
_TOTALS = {"input_tokens": "bigint", "output_tokens": "bigint", "cached_tokens": "bigint", "cost": "float8"}
USAGE_COLUMNS = {**_TOTALS, "estimated": "boolean"}
# Totals are set rather than added to, so that repeating a statement is harmless.
SET_USAGE = ", ".join(f"{name} = greatest(stored.{name}, given.{name})" for name in _TOTALS)
SET_USAGE += ", usage_estimated = usage_estimated OR estimated"
INSERT_STEP = """
    INSERT INTO pipelines_runstep (run_id, attempt, path, visit, reusable, record_json)
    SELECT id, attempt, path, visit, reusable, record FROM run WHERE record IS NOT NULL ON CONFLICT DO NOTHING
"""
CHECKPOINT = RunStatement(
    STEP_COLUMNS | USAGE_COLUMNS,
    f"""run AS (
        UPDATE pipelines_run AS stored SET losses = CASE WHEN reusable THEN 0 ELSE losses END, {SET_USAGE}
        {{given}} AND stored.attempt = given.attempt AND status = 'running'
        RETURNING id, given.attempt, {", ".join(STEP_COLUMNS)}
    ), step AS ({INSERT_STEP})
    SELECT id::text, attempt FROM run""",
)

_ahead = SentAhead(CHECKPOINT.alone)
_under_way: set[int] = set()


def others_are_writing() -> bool:
    return bool(_under_way)


def begin_checkpoint(checkpoint: Checkpoint) -> Callable[[], bool]:
    """For one checkpoint of an attempt at a time.

    Gives a function that waits for it, which must be called before this thread next uses its connection. Unless that
    says that it is stored, the caller runs `CHECKPOINT` itself.
    """
    if not may_join_batch(checkpoint["record"]):
        return lambda: False
    stored = join_batch(CHECKPOINT, checkpoint) if others_are_writing() else _ahead.send(checkpoint)
    _under_way.add(id(checkpoint))

    def wait() -> bool:
        try:
            return bool(stored())
        finally:
            _under_way.discard(id(checkpoint))

    return wait
