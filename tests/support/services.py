"""Servers that an operator would bring: a Postgres that demands TLS, and Redis."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

import psycopg
import pytest

from tests.support.stack import free_port, wait_for
from tpipe_site.postgres.cluster import Cluster


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program} on PATH")


@contextmanager
def external_postgres(folder):
    """Yields the DATABASE_URL of an empty database, owned by an ordinary role, that takes only TLS on loopback."""
    openssl = need("openssl")
    cluster = Cluster(folder / "external", port=free_port())
    cluster.ensure_running()
    try:
        with psycopg.connect(
            host=str(cluster.socket_folder), port=cluster.port, user="tpipe", autocommit=True
        ) as server:
            server.execute("CREATE ROLE lore LOGIN PASSWORD 'two words@/'")
            server.execute('CREATE DATABASE "lore base" OWNER lore')
        cluster.stop()
        key, certificate = cluster.data / "server.key", cluster.data / "server.crt"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
        subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        owner = cluster.data.stat()
        os.chown(key, owner.st_uid, owner.st_gid)
        (cluster.data / "postgresql.auto.conf").write_text("listen_addresses = '127.0.0.1'\nssl = on\n")
        (cluster.data / "pg_hba.conf").write_text("local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n")
        cluster.ensure_running()
        address = f"lore:{quote('two words@/', safe='')}@localhost:{cluster.port}/lore%20base"
        yield f"postgres://{address}?sslmode=verify-full&sslrootcert={quote(str(certificate))}"
    finally:
        cluster.leave()


@contextmanager
def redis_server(folder):
    """Yields a CELERY_BROKER_URL."""
    port = free_port()
    log = folder / "redis.log"
    log.touch()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--logfile", log]
    with subprocess.Popen([need("redis-server"), *options], cwd=folder) as server:
        try:
            wait_for(lambda: "Ready to accept" in log.read_text(), "Redis")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()
