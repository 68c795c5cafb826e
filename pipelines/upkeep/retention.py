"""Forgetting old runs, and old page history where that is asked for."""

from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from contexts.services.history import prune_history
from pipelines.conf import history_retention_days, run_retention_days
from pipelines.models import Firing, PipelineVersion, Run, Worker
from pipelines.runs.transactions import leased_transaction
from pipelines.upkeep.expiry import remember_use

BATCH = 1_000


def prune() -> None:
    if days := run_retention_days():
        before = timezone.now() - timedelta(days=days)
        remember_use(before)
        _delete(Run.objects.filter(created_at__lt=before, finished_at__lt=before))
        # A schedule's last firing stays, however old.
        later = Firing.objects.filter(schedule=OuterRef("schedule"), due_at__gt=OuterRef("due_at"))
        runs = Run.objects.filter(firing=OuterRef("pk"))
        _delete(Firing.objects.filter(Exists(later), ~Exists(runs), created_at__lt=before).order_by())
        trials = PipelineVersion.objects.filter(number=0, created_at__lt=before)
        trials.filter(runs=None).delete()
    if days := history_retention_days():
        prune_history(timezone.now() - timedelta(days=days))
    Worker.objects.filter(alive_until__lt=Now()).delete()


def _delete(rows: QuerySet[Any]) -> None:
    """In batches, so that no transaction holds many rows for long. The lock keeps a retry from slipping in."""
    while True:
        with leased_transaction():
            batch = list(rows.select_for_update(skip_locked=True).values_list("pk", flat=True)[:BATCH])
            rows.model.objects.filter(pk__in=batch).only("pk").delete()
        if len(batch) < BATCH:
            return
