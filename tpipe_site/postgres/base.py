"""Django's Postgres backend, plus the embedded server and quick recovery from a restart."""

from functools import partial
from typing import Any

from django.apps import apps
from django.core.management import call_command
from django.db.backends.postgresql import base

from tpipe_site.home import FileLock
from tpipe_site.postgres.cluster import DATABASE
from tpipe_site.postgres.connections import Connection, embedded_cluster, take_connection


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        pool = self.pool
        if pool is None or pool.closed:
            # A pool would hide why it cannot connect behind a long timeout.
            Connection.connect(**conn_params).close()
        if pool is not None and pool.closed:
            pool.connection_class = Connection
            pool.getconn = partial(take_connection, pool)
            self._may_be_blank = True
        return super().get_new_connection(conn_params)

    _may_be_blank = False

    def connect(self) -> None:
        super().connect()
        if self._may_be_blank:
            self._may_be_blank = False
            self._make_first_tables()

    def _make_first_tables(self) -> None:
        """Let any command or script be the first to use a new state folder."""
        cluster = embedded_cluster()
        if cluster is None or self.settings_dict["NAME"] != DATABASE or not apps.ready:
            return
        with FileLock(cluster.home / "first-tables.lock") as migrating:
            migrating.acquire()
            done = cluster.data / "tpipe-migrated"
            if not done.exists():
                call_command("migrate", verbosity=0, skip_checks=True)
                done.touch()
