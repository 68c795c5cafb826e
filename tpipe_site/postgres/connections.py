"""Connections that start the embedded server when it is needed, in pools that outlive a restart."""

import select
from functools import cache
from typing import Any, Self

import psycopg
from django.conf import settings
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from tpipe_site.postgres.cluster import Cluster


@cache
def embedded_cluster() -> Cluster | None:
    return Cluster(settings.TPIPE_HOME) if settings.TPIPE_EMBEDDED_DATABASE else None


def connection_string(**overrides: str | None) -> str:
    """The site's database as libpq spells it, for clients other than Django."""
    database: dict[str, Any] = settings.DATABASES["default"]
    keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    options = {name: value for name, value in database["OPTIONS"].items() if name in keywords}
    fields = {name: database.get(name.upper()) or None for name in ("host", "port", "user", "password")}
    given = {name: value for name, value in fields.items() if value}
    return make_conninfo(**{**options, **given, "dbname": database["NAME"], **overrides})


class Connection(psycopg.Connection):
    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        if cluster := embedded_cluster():
            cluster.ensure_running()
        return super().connect(*args, **kwargs)


def take_connection(pool: ConnectionPool, timeout: float | None = None) -> psycopg.Connection:
    """A live connection from the pool.

    The pool's own check costs a round trip on every use, and after a restart it sleeps longer and longer for each dead
    connection. An idle connection has nothing to read unless the server has said goodbye, which is free to see.
    """
    while True:
        connection = ConnectionPool.getconn(pool, timeout)
        socket = select.poll()
        socket.register(connection.fileno(), select.POLLIN)
        if not socket.poll(0):
            return connection
        connection.close()
        pool.putconn(connection)
