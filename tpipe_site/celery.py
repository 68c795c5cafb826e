"""The Celery app, as `celery -A tpipe_site` finds it."""

import gc
import logging
from typing import Any

from celery import Celery, signals
from click import Option
from django.conf import settings

from tpipe_site import telemetry

app = Celery("tpipe_site")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, only the thread that imported this module would publish through the app.
app.set_default()
app.steps["worker"].add("tpipe_site.beat:BeatThread")
app.user_options["worker"].add(Option(["--with-beat"], is_flag=True, help="Run the scheduler in this process too."))


@signals.celeryd_after_setup.connect
def _start_telemetry(**_: Any) -> None:
    telemetry.start()


@signals.worker_ready.connect
def _spare_the_collector(**_: Any) -> None:
    """Runs make few cycles, yet with many of them in flight the collector took a twelfth of a busy worker's time."""
    gc.freeze()
    gc.set_threshold(10_000)


@signals.after_setup_logger.connect
def _keep_log_level(logger: logging.Logger, **_: Any) -> None:
    """Celery has just set the level to its `--loglevel`, or to WARNING."""
    chosen = logging.getLevelNamesMapping()[settings.LOGGING["root"]["level"]]
    logger.setLevel(chosen if logger.level == logging.WARNING else logger.level)
