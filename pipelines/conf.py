"""This app's Django settings, and their defaults."""

from django.conf import settings


def lease_seconds() -> float:
    return float(getattr(settings, "TPIPE_LEASE_SECONDS", 30))


def worker_slots() -> int:
    return int(getattr(settings, "TPIPE_WORKER_SLOTS", 64))


def max_waiting_requests() -> int:
    return int(getattr(settings, "TPIPE_MAX_WAITING_REQUESTS", 448))


def drain_seconds() -> float:
    return float(getattr(settings, "TPIPE_DRAIN_SECONDS", 25))


def webhook_seconds() -> float:
    return float(getattr(settings, "TPIPE_WEBHOOK_SECONDS", 15))


def run_retention_days() -> float | None:
    return getattr(settings, "TPIPE_RUN_RETENTION_DAYS", 30)


def history_retention_days() -> float | None:
    return getattr(settings, "TPIPE_HISTORY_RETENTION_DAYS", None)
