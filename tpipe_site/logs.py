"""How the site's processes log. The launcher uses it too, so it needs no Django."""

import logging
from typing import Any

from pipelines.observing import current_run
from tpipe_site.environment import read_choice

FORMATTERS: dict[str, dict[str, Any]] = {
    "TEXT": {"format": "%(asctime)s %(levelname)s %(name)s%(_run)s: %(message)s"},
    "JSON": {
        "()": "pythonjsonlogger.json.JsonFormatter",
        "fmt": ["levelname", "name", "message", "process"],
        "rename_fields": {"levelname": "level", "name": "logger", "exc_info": "traceback"},
        "timestamp": "time",
    },
}


def read_logging() -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"chosen": dict(FORMATTERS[read_choice("TPIPE_LOG_FORMAT", FORMATTERS, "text")])},
        "filters": {"not_probes": {"()": SkipHealthProbes}, "run": {"()": AddRun}},
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "chosen", "filters": ["run"]}},
        "root": {
            "handlers": ["console"],
            "level": read_choice("TPIPE_LOG_LEVEL", ("DEBUG", "INFO", "WARNING", "ERROR"), "WARNING"),
        },
        "loggers": {
            "django": {"handlers": [], "level": "NOTSET"},
            # A client's mistake is told to the client.
            "django.request": {"level": "ERROR", "filters": ["not_probes"]},
            # At INFO these tell of every wake-up and tick.
            **{f"celery.{name}": {"level": "WARNING"} for name in ("app.trace", "beat", "worker.strategy")},
        },
    }


class AddRun(logging.Filter):
    """Names the run that this thread works for. A branch's thread inherits it."""

    def filter(self, record: logging.LogRecord) -> bool:
        if run := current_run.get():
            vars(record).setdefault("run_id", run.id)
            vars(record).setdefault("pipeline", run.pipeline)
        # The JSON formatter leaves out names that start with an underscore.
        record._run = f" [run {record.run_id}]" if hasattr(record, "run_id") else ""
        return True


class SkipHealthProbes(logging.Filter):
    """A 503 from /healthz is an answer, not a fault, and probes ask many times a second during start-up."""

    def filter(self, record: logging.LogRecord) -> bool:
        path = getattr(getattr(record, "request", None), "path", None)
        return (path, getattr(record, "status_code", None)) != ("/healthz", 503)
