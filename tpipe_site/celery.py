"""The Celery app, as `celery -A tpipe_site` finds it."""

from celery import Celery

app = Celery("tpipe_site")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, only the thread that imported this module would publish through the app.
app.set_default()
