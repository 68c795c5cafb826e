import ipaddress
import os
import sys
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand
from django.db import connection

import tpipe_site
from tpipe_site.errors import SetupError
from tpipe_site.home import FileLock, make_home
from tpipe_site.launcher.first_start import is_first_start, set_up_site
from tpipe_site.launcher.supervisor import Supervisor
from tpipe_site.launcher.web import WebServer
from tpipe_site.postgres.base import migrate
from tpipe_site.postgres.connections import embedded_cluster

# Celery's warning to root recommends an option that `up` does not have.
CELERY = (
    sys.executable,
    "-W",
    "ignore:You're running the worker with superuser",
    "-m",
    "celery",
    "--app=tpipe_site",
    "--quiet",
)
CELERY_PARTS = {
    "worker": (*CELERY, "worker", "--without-mingle", "--without-gossip", "--without-heartbeat"),
    "beat": (*CELERY, "beat"),
}
PARTS = ("web", *CELERY_PARTS)


def address(text: str) -> str:
    return "127.0.0.1" if text == "localhost" else str(ipaddress.ip_address(text))


def port(text: str) -> int:
    if not 0 < int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


class Command(BaseCommand):
    help = "Run the database, migrations, web server, worker and scheduler until stopped."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=port, default=8000)
        parser.add_argument("--host", type=address, default="127.0.0.1", help="The IP address to listen on.")
        parser.add_argument("--web-processes", type=count, default=1)
        parser.add_argument("--only", action="append", choices=PARTS, help="Run just this part. Repeatable.")

    def handle(self, *args: Any, only: list[str] | None, **options: Any) -> None:
        web = WebServer(options["host"], options["port"], options["web_processes"])
        parts = only or PARTS
        with ExitStack() as stack:
            if not only:
                self._claim_home(stack)
            if "web" in parts:
                web.check_address()
            self._say(f"Starting from {settings.TPIPE_HOME}")
            supervisor = stack.enter_context(Supervisor(settings.TPIPE_DRAIN_SECONDS))
            # Connecting first, since a new state folder migrates itself then.
            connection.ensure_connection()
            migrate()
            environment = _child_environment(web)
            if "web" in parts:
                self._start_web(supervisor, web, environment)
            for name, command in CELERY_PARTS.items():
                if name in parts:
                    supervisor.start(name, command, environment)
            connection.close()
            connection.close_pool()  # type: ignore[attr-defined]
            if not only:
                supervisor.wait_until(lambda: web.health() == 200)
            self._say(f"Ready: {web.url}/admin/" if "web" in parts else f"Ready: {', '.join(parts)}")
            self._serve(supervisor)

    def _claim_home(self, stack: ExitStack) -> None:
        make_home(settings.TPIPE_HOME)
        if not stack.enter_context(FileLock(settings.TPIPE_HOME / "up.lock")).acquire(wait=False):
            raise SetupError(f"Already running from {settings.TPIPE_HOME}. Stop that one, or set another TPIPE_HOME.")

    def _start_web(self, supervisor: Supervisor, web: WebServer, environment: dict[str, str]) -> None:
        web.check_address()
        supervisor.start("web", web.command, environment)
        if is_first_start():
            # After the web server answers and before any worker does, so that the printed line works at once and
            # /healthz is not 200 until the example is there.
            supervisor.wait_until(lambda: web.health() is not None)
            set_up_site(web.url, self._say)

    def _serve(self, supervisor: Supervisor) -> None:
        cluster = embedded_cluster()
        try:
            while True:
                supervisor.tend()
                if cluster and not cluster.is_alive():
                    cluster.ensure_running()
        except SystemExit:
            self._say("Stopping once work in progress ends. Press Ctrl-C again to stop now.")

    def _say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _child_environment(web: WebServer) -> dict[str, str]:
    environment = {
        **os.environ,
        "PYTHONUNBUFFERED": "1",
        "TPIPE_ALLOWED_HOSTS": ",".join([*settings.ALLOWED_HOSTS, web.url_host]),
    }
    checkout = Path(tpipe_site.__file__).parents[1]
    if (checkout / "manage.py").exists():
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    return environment
