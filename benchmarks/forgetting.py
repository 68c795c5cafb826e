"""How long it takes to purge a large page with many runs, and to expire many pages."""

from benchmarks.harness import heading, milliseconds, report, throwaway_site

throwaway_site(CELERY_BROKER_URL="memory://")

from django.db import transaction

from contexts.access import PYTHON
from contexts.models import Page
from contexts.services.pages import create_page
from contexts.services.purging import purge_page
from contexts.storage.connection import query
from pipelines.models import Run
from pipelines.runs import start_run
from pipelines.services.pipelines import save_pipeline
from pipelines.upkeep.expiry import expire_pages

# Half the runs are left queued. Each of the rest gets three checkpoints of 2 KB.
FINISH_HALF = """
    WITH ended AS (
        UPDATE pipelines_run SET status = 'succeeded', finished_at = now(), output = input
        WHERE NOT purged AND hashtext(id::text) > 0 RETURNING id
    )
    INSERT INTO pipelines_runstep (run_id, path, visit, attempt, reusable, record_json)
    SELECT id, 'step', visit, 1, true, repeat('x', 2000) FROM ended, generate_series(1, 3) AS visit
"""
IDLE = "UPDATE contexts_page SET updated_at = now() - interval '2 days'"


def purge_beside_a_small_page(entries: int, runs: int) -> None:
    save_pipeline({"name": "chat", "conversation": "{{ vars.page }}", "steps": [{"model": "preview"}]}, actor=PYTHON)
    create_page("large", {}, [{"key": f"key {n}", "value": "Some words. " * 20} for n in range(entries)], actor=PYTHON)
    create_page("small", {}, [{"key": "name", "value": "Ada"}], actor=PYTHON)
    with transaction.atomic():
        for page in ["large"] * runs + ["small"] * 10:
            start_run("chat", "Hello", {"page": page}, wake=False)
    query(FINISH_HALF)
    for page, what in ("small", "1 entry, 10 runs"), ("large", f"{entries:,} entries, {runs:,} runs"):
        report(f"Purge: {what}", f"{milliseconds(lambda page=page: purge_page(page, actor=PYTHON)):,.0f} ms")
    assert Run.objects.filter(purged=True).count() == runs + 10


def expire(pages: int) -> None:
    Page.objects.bulk_create(
        (Page(key=f"player:{n}", options={"expire_after_days": 1}) for n in range(pages)), batch_size=1_000
    )
    report(f"Expiry: {pages:,} pages, none idle", f"{milliseconds(expire_pages):,.0f} ms")
    query(IDLE)
    report(f"Expiry: {pages:,} pages, all idle", f"{milliseconds(expire_pages):,.0f} ms")
    assert not Page.objects.live().exists()


if __name__ == "__main__":
    heading("Purging and expiry")
    purge_beside_a_small_page(100_000, 10_000)
    expire(10_000)
