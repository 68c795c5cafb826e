"""One commit for several runs. Each commit costs a wait for the disk, and each statement costs a worker its GIL."""

import logging
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db import Error as DatabaseError

from contexts.core.json_io import json_text
from contexts.storage.connection import query, release_connection
from pipelines.runs.background import kept_running

log = logging.getLogger(__name__)

# More text than this would hold up the others in a batch.
SMALL_CHARACTERS = 30_000

Given = Mapping[str, Any]
Row = tuple[Any, ...]


class RunStatement:
    """SQL for one attempt at a run, in two forms: `alone`, for `query`, and `together`, for `join_batch`.

    `body` follows WITH. It updates `pipelines_run AS stored`, and finds that row and its parameters with `{given}`,
    which is a FROM and a WHERE. Its result starts with the run's id, as text, and the attempt.
    """

    def __init__(self, columns: Mapping[str, str], body: str) -> None:
        columns = {"run": "uuid", "attempt": "int", **columns}
        values = ", ".join(f"%({name})s::{kind} AS {name}" for name, kind in columns.items())
        self.alone = "WITH " + body.format(given=f"FROM (SELECT {values}) AS given WHERE stored.id = given.run")
        # It passes over a run whose row is locked, so that no run waits for another's lock.
        self.together = f"""
            WITH given AS MATERIALIZED (
                SELECT batch.* FROM json_to_recordset(%(batch)s::json)
                    AS batch({", ".join(f"{name} {kind}" for name, kind in columns.items())}),
                LATERAL (SELECT FROM pipelines_run WHERE id = batch.run FOR NO KEY UPDATE SKIP LOCKED) AS locked
            ), {body.format(given="FROM given WHERE stored.id = given.run AND id = ANY(ARRAY(SELECT run FROM given))")}
        """


def may_join_batch(*texts: str | None) -> bool:
    is_small = sum(map(len, filter(None, texts))) <= SMALL_CHARACTERS
    return is_small and not connections[DEFAULT_DB_ALIAS].in_atomic_block


class _Member(NamedTuple):
    statement: RunStatement
    given: Given
    answer: SimpleQueue[Row | None]


class _Writer:
    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._waiting: SimpleQueue[_Member] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def join(self, statement: RunStatement, given: Given) -> Callable[[], Row | None]:
        """For one statement of an attempt at a time. Gives a function that waits for the commit, and gives the row.

        With no row, the statement may or may not have been committed, and the caller runs it alone.
        """
        # Runs that waited with a connection each could leave the writer none.
        release_connection()
        answer: SimpleQueue[Row | None] = SimpleQueue()
        with self._lock:
            self._thread = kept_running(self._thread, "batches", self._keep_writing)
        self._waiting.put(_Member(statement, given, answer))
        return answer.get

    def _keep_writing(self) -> None:
        while True:
            self._write([self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))])

    def _write(self, waiting: list[_Member]) -> None:
        for statement in {member.statement for member in waiting}:
            batch = [member for member in waiting if member.statement is statement]
            rows = {}
            try:
                encoded = json_text([member.given for member in batch])
                rows = {row[:2]: row for row in query(statement.together, {"batch": encoded})}
            except Exception as error:
                log.warning("Could not write for several runs together: %s", error)
            for _, given, answer in batch:
                answer.put(rows.get((given["run"], given["attempt"])))
            if not rows or self._waiting.empty():
                with suppress(DatabaseError):
                    connection.close()


join_batch = _Writer().join
