import logging


class SkipHealthProbes(logging.Filter):
    """A 503 from /healthz is an answer, not a fault, and probes ask many times a second during start-up."""

    def filter(self, record: logging.LogRecord) -> bool:
        path = getattr(getattr(record, "request", None), "path", None)
        return (path, getattr(record, "status_code", None)) != ("/healthz", 503)
