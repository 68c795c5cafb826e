"""Storing checkpoints, which is most of what a step costs.

A run that is alone sends its checkpoint and builds the next prompt while Postgres commits. Runs that have one at the
same time share a commit. Either way a run waits for that commit before its next model call or Python hook.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from contexts.storage.ahead import SentAhead
from pipelines.runs.together import RunStatement, join_batch, may_join_batch

# The parameters of `CHECKPOINT`.
Checkpoint = dict[str, Any]
Wait = Callable[[], object]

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
# An entry lasts until its run has waited for it, and so let go of it.
_under_way: WeakSet[Wait] = WeakSet()


def others_are_writing() -> bool:
    return bool(_under_way)


def begin_checkpoint(checkpoint: Checkpoint) -> Wait | None:
    """For one checkpoint of an attempt at a time. Gives None if it can take no short cut.

    Otherwise the caller must wait before it next uses its connection, and run `CHECKPOINT` itself unless the wait gives
    something true.
    """
    if not may_join_batch(checkpoint["record"]):
        return None
    wait = join_batch(CHECKPOINT, checkpoint) if others_are_writing() else _ahead.send(checkpoint)
    if wait:
        _under_way.add(wait)
    return wait
