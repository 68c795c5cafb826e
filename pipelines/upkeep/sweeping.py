"""The upkeep of the queue, done at every tick."""

from contexts.storage.connection import query
from pipelines.runs.leases import free_lapsed_runs
from pipelines.runs.progress import forget_old_text
from pipelines.runs.queue import park_long_lines

_ANY_WORK = """
    SELECT true WHERE EXISTS (SELECT FROM pipelines_run WHERE status = 'queued')
    OR EXISTS (SELECT FROM pipelines_run WHERE status = 'running') OR EXISTS (SELECT FROM pipelines_runtext)
"""
# Postgres plans a prepared statement once, and orders its joins for the sizes that tables then have. A burst of runs
# outgrows such plans long before autovacuum looks; new statistics make every connection plan again.
_OUTGROWN = """
    SELECT oid::regclass::text FROM pg_class
    WHERE oid IN ('pipelines_run'::regclass, 'pipelines_pageturn'::regclass, 'pipelines_runpage'::regclass,
        'pipelines_runstep'::regclass, 'pipelines_runtext'::regclass)
    AND pg_relation_size(oid) / current_setting('block_size')::int > 4 * relpages + 4 AND pg_has_role(relowner, 'USAGE')
"""


def sweep() -> None:
    if not query(_ANY_WORK):
        return
    free_lapsed_runs()
    for (table,) in query(_OUTGROWN):
        query(f"ANALYZE (SKIP_LOCKED) {table}")
    park_long_lines()
    forget_old_text()
