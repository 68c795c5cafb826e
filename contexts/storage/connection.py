"""Borrowing Django's database connection for no longer than it is needed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import connection


def release_connection() -> None:
    """Give a pooled connection back before a long wait. The next query takes another."""
    if connection.connection is not None and not connection.in_atomic_block and getattr(connection, "pool", None):
        connection.close()


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Outside a request nothing gives a thread's connection back, so whoever opens one here returns it."""
    opened_here = connection.connection is None
    connection.ensure_connection()
    try:
        yield
    finally:
        if opened_here:
            release_connection()


def query(sql: str, parameters: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.cursor.pgresult.nfields else []
