"""The Celery app, as `celery -A tpipe_site` finds it."""

from typing import Any

from celery import Celery, signals
from click import Option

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
