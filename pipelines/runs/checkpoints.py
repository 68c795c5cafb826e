"""Storing checkpoints, which is most of what a step costs.

A run that is alone sends its checkpoint and builds the next prompt while Postgres commits. When several runs have one
at the same time, a single thread stores them all in one commit. Either way the run waits for that commit before its
next model call or hook, and if the short cut failed, it runs `CHECKPOINT` itself.
"""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections

from contexts.core.limits import json_text
from contexts.storage.ahead import SentAhead
from contexts.storage.connection import query, release_connection
from pipelines.runs.background import kept_running
from pipelines.runs.ending import SET_USAGE, set_usage

log = logging.getLogger(__name__)

# A larger one may not fit in a socket's buffer, and would hold up the others in a batch.
SHORT_CUT_CHARACTERS = 30_000

# The parameters of `CHECKPOINT`.
Checkpoint = dict[str, Any]

HELD = "id = %(run)s::uuid AND attempt = %(attempt)s::int AND status = 'running'"
_INSERT = "INSERT INTO pipelines_runstep (run_id, attempt, path, visit, reusable, record_json)"
CHECKPOINT = f"""
    WITH run AS (
        UPDATE pipelines_run SET losses = CASE WHEN %(reusable)s::boolean THEN 0 ELSE losses END, {SET_USAGE}
        WHERE {HELD} RETURNING id, attempt
    ), step AS (
        {_INSERT}
        SELECT id, attempt, %(path)s, %(visit)s::int, %(reusable)s::boolean, %(record)s FROM run ON CONFLICT DO NOTHING
    )
    SELECT id FROM run
"""
# It passes over a run whose row is locked, so that no run waits for another's lock.
_TOGETHER = f"""
    WITH held AS MATERIALIZED (
        SELECT given.* FROM json_to_recordset(%(checkpoints)s::json) AS given(
            run uuid, attempt int, path text, visit int, reusable boolean, record text,
            input_tokens bigint, output_tokens bigint, cached_tokens bigint, cost float8, estimated boolean
        ), LATERAL (
            SELECT FROM pipelines_run WHERE id = given.run AND attempt = given.attempt AND status = 'running'
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS locked
    ), runs AS (
        UPDATE pipelines_run SET losses = CASE WHEN held.reusable THEN 0 ELSE losses END, {set_usage("held.{}")}
        FROM held WHERE id = held.run AND id = ANY(ARRAY(SELECT run FROM held))
    ), steps AS (
        {_INSERT} SELECT run, attempt, path, visit, reusable, record FROM held ON CONFLICT DO NOTHING
    )
    SELECT run, attempt FROM held
"""


class _Writer:
    def __init__(self) -> None:
        self._alone = SentAhead(CHECKPOINT)
        self._under_way: set[int] = set()
        self._waiting: SimpleQueue[tuple[Checkpoint, SimpleQueue[bool]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def begin(self, checkpoint: Checkpoint) -> Callable[[], bool]:
        """For one checkpoint of a run at a time.

        Gives a function that waits for it and says whether it is surely stored. That must be called, and before this
        thread next uses its connection.
        """
        if len(checkpoint["record"]) > SHORT_CUT_CHARACTERS or connections[DEFAULT_DB_ALIAS].in_atomic_block:
            return lambda: False
        stored = self._join_batch(checkpoint) if self._under_way else self._alone.send(checkpoint)
        self._under_way.add(id(checkpoint))

        def wait() -> bool:
            try:
                return stored()
            finally:
                self._under_way.discard(id(checkpoint))

        return wait

    def _join_batch(self, checkpoint: Checkpoint) -> Callable[[], bool]:
        # Runs that waited with a connection each could leave the writer none.
        release_connection()
        answer: SimpleQueue[bool] = SimpleQueue()
        with self._lock:
            self._thread = kept_running(self._thread, "checkpoints", self._keep_writing)
        self._waiting.put((checkpoint, answer))
        return answer.get

    def _keep_writing(self) -> None:
        while True:
            batch = [self._waiting.get()]
            batch += [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                stored = set(query(_TOGETHER, {"checkpoints": json_text([checkpoint for checkpoint, _ in batch])}))
            except Exception as error:
                log.warning("Could not store checkpoints together: %s", error)
                stored = set()
            if not stored or self._waiting.empty():
                connection.close()
            for checkpoint, answer in batch:
                answer.put((checkpoint["run"], checkpoint["attempt"]) in stored)


begin_checkpoint = _Writer().begin
