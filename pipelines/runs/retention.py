"""Forgetting old runs, and old page history where that is asked for."""

from datetime import timedelta

from django.db.models.functions import Now
from django.utils import timezone

from contexts.services.history import prune_history
from pipelines.conf import history_retention_days, run_retention_days
from pipelines.models import PipelineVersion, Run, Worker

BATCH = 1_000


def prune() -> None:
    if days := run_retention_days():
        before = timezone.now() - timedelta(days=days)
        old = Run.objects.filter(created_at__lt=before, finished_at__lt=before)
        # In batches, so that no transaction holds many rows for long.
        while batch := list(old.values_list("pk", flat=True)[:BATCH]):
            old.filter(pk__in=batch).only("pk").delete()
        trials = PipelineVersion.objects.filter(number=0, created_at__lt=before)
        trials.filter(runs=None).delete()
    if days := history_retention_days():
        prune_history(timezone.now() - timedelta(days=days))
    Worker.objects.filter(alive_until__lt=Now()).delete()
