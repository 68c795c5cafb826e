"""Sending a statement now and reading its answer later, so that Postgres commits while Python works."""

import re
import weakref
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from psycopg import generators, pq

_PLACEHOLDER = re.compile(r"%\((\w+)\)s")


class SentAhead:
    """A statement as for `query`, whose parameters are text, numbers, booleans or UUIDs.

    It is only ever a short cut: whenever it is not known to have given a row, the caller runs it again with `query`.
    """

    def __init__(self, sql: str) -> None:
        self._names = list(dict.fromkeys(_PLACEHOLDER.findall(sql)))
        self._sql = _PLACEHOLDER.sub(lambda found: f"${self._names.index(found[1]) + 1}", sql).encode()
        self._name = b"tpipe_%x" % zlib.crc32(self._sql)
        self._prepared_on: weakref.WeakSet[psycopg.Connection] = weakref.WeakSet()

    def send(self, parameters: Mapping[str, Any]) -> Callable[[], bool] | None:
        """Gives None if nothing was sent, or else a function that waits for the commit.

        Nothing may use this thread's connection until that is called.
        """
        database = connections[DEFAULT_DB_ALIAS]
        if database.connection is None:
            database.ensure_connection()
        raw = database.connection
        # Prepared statements are switched off behind a pooler that cannot keep them.
        if raw.prepare_threshold is None:
            return None
        try:
            if raw not in self._prepared_on:
                raw.pgconn.send_prepare(self._name, self._sql)
                raw.wait(generators.execute(raw.pgconn))
                self._prepared_on.add(raw)
            raw.pgconn.send_query_prepared(self._name, [str(parameters[name]).encode() for name in self._names])
        except psycopg.Error:
            return None
        return lambda: self._gave_a_row(raw)

    def _gave_a_row(self, raw: psycopg.Connection) -> bool:
        try:
            result = raw.wait(generators.execute(raw.pgconn))[0]
        except psycopg.Error:
            return False
        if result.status != pq.ExecStatus.TUPLES_OK:
            # After a rollback, psycopg drops every prepared statement.
            self._prepared_on.discard(raw)
        return bool(result.ntuples)
