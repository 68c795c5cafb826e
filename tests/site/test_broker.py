from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.services import external_postgres, redis_server
from tests.support.stack import Stack
from tpipe_site.broker import create_queue
from tpipe_site.postgres.connections import connection_string


def test_clients_that_start_together_make_the_queue_once_and_later_ones_take_no_lock(transactional_db):
    def declare(_=None):
        with psycopg.connect(connection_string(options="-c lock_timeout=20s"), autocommit=True) as client:
            create_queue(client, "race")

    with psycopg.connect(connection_string(), autocommit=True) as listener:
        try:
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(declare, range(8)))
            with listener.transaction():
                listener.execute("LOCK pgmq.q_race")
                declare()
            listener.execute('LISTEN "pgmq.q_race.INSERT"')
            listener.execute("SELECT pgmq.send('race', '{}')")
            assert len(list(listener.notifies(timeout=20, stop_after=1))) == 1
        finally:
            listener.execute("DROP SCHEMA pgmq CASCADE")


def test_a_workers_heartbeat_event_can_be_sent(stack):
    script = """
from tpipe_site.celery import app
with app.connection_for_write() as broker:
    app.events.Dispatcher(broker, buffer_while_offline=False).send("worker-heartbeat")
print("sent")
"""
    stack.manage("migrate")
    assert stack.python(script) == "sent"


def test_an_external_database_that_demands_tls_carries_data_queue_and_backups(tmp_path, ask):
    with external_postgres(tmp_path) as url, Stack(tmp_path, env={"DATABASE_URL": url}) as stack:
        stack.start_parts(workers=0, beats=0)
        assert stack.request("GET", "/healthz").json == {"status": "no worker is running"}
        stack.start_worker()
        stack.start_beat()
        stack.wait_until_healthy()
        ask(stack)
        assert stack.sql("SELECT is_called FROM pgmq.q_celery_msg_id_seq") == [(True,)]

        stack.manage("backup", "site.dump")
        stack.manage("restore", "site.dump", "--overwrite")
        ask(stack)
        assert not stack.cluster.data.exists()

        # The queue obeys the URL's TLS options too: without its certificate, the server is not trusted.
        publish = "from tpipe_site.celery import app; app.connection_for_write().connect()"
        untrusting = {"DATABASE_URL": url.replace("server.crt", "missing.crt")}
        assert "missing.crt" in stack.manage("shell", "-c", publish, env=untrusting, check=False).stderr


def test_redis_can_be_the_broker(tmp_path, ask):
    with redis_server(tmp_path) as url, Stack(tmp_path, env={"CELERY_BROKER_URL": url}) as stack:
        ask(stack.up())
        assert stack.sql("SELECT to_regnamespace('pgmq')") == [(None,)]
