"""Counters that every process adds to: each counts in memory, and now and then adds what is new to a table."""

import atexit
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from django.db import Error as DatabaseError
from prometheus_client import CollectorRegistry, Metric

from contexts.core.json_io import json_text
from contexts.storage.connection import borrowed_connection, query
from tpipe_site.models import MetricTotal

log = logging.getLogger(__name__)

FLUSH_SECONDS = 2

# In order, so that two processes never wait for each other's rows.
_ADD = """
    INSERT INTO tpipe_site_metrictotal AS total (family, sample, labels, value)
    SELECT * FROM json_to_recordset(%(added)s::json) AS added(family text, sample text, labels jsonb, value float8)
    ORDER BY sample, labels
    ON CONFLICT (sample, labels) DO UPDATE SET value = total.value + excluded.value
"""


class Totals:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._flushed: dict[tuple[str, ...], float] = {}
        self._flushing = threading.Lock()
        self._starting = threading.Lock()
        self._changed = threading.Event()
        self._is_started = False

    def flush_soon(self) -> None:
        if self._changed.is_set():
            return
        # Should there be no thread to be had, the next count tries again.
        with self._starting, suppress(RuntimeError):
            if not self._is_started:
                threading.Thread(target=self._keep_flushing, name="metrics", daemon=True).start()
                self._is_started = True
                # Only now, so that it runs before the embedded database is let go.
                atexit.register(self._flush_or_warn)
            self._changed.set()

    def flush(self) -> None:
        with self._flushing:
            added, counted = [], {}
            for family in self._registry.collect():
                for name, labels, value, *_ in family.samples:
                    key = (name, *labels.values())
                    if not name.endswith("_created") and value != self._flushed.get(key):
                        counted[key] = value
                        gain = value - self._flushed.get(key, 0)
                        added.append({"family": family.name, "sample": name, "labels": labels, "value": gain})
            if added:
                with borrowed_connection():
                    query(_ADD, {"added": json_text(added)})
                self._flushed |= counted

    def collect(self) -> Iterator[Metric]:
        """The sums over all processes, past and present."""
        stored = defaultdict(list)
        for row in MetricTotal.objects.values_list("family", "sample", "labels", "value"):
            stored[row[0]].append(row[1:])
        for own in self._registry.collect():
            metric = Metric(own.name, own.documentation, own.type)
            for name, labels, value in sorted(stored[own.name], key=lambda sample: _place(*sample[:2])):
                metric.add_sample(name, labels, value)
            yield metric

    def _keep_flushing(self) -> None:
        while self._changed.wait():
            time.sleep(FLUSH_SECONDS)
            self._changed.clear()
            self._flush_or_warn()

    def _flush_or_warn(self) -> None:
        try:
            self.flush()
        except DatabaseError as error:
            log.warning("Could not store metrics: %s", error)
            self._changed.set()


def _place(name: str, labels: dict[str, str]) -> tuple[list[tuple[str, str]], str, float]:
    """Prometheus wants a histogram's samples together, with its buckets rising."""
    return sorted(pair for pair in labels.items() if pair[0] != "le"), name, float(labels.get("le", 0))
