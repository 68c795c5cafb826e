"""Dropping this process's copies of purged pages. Statements that it sends anyway tell it of each purge."""

import logging
import threading
import time

from django.db import Error as DatabaseError

from contexts.core.json_io import json_text
from contexts.storage.cache import page_cache
from contexts.storage.connection import borrowed_connection, query

log = logging.getLogger(__name__)

WATCH_SECONDS = 30
NEWEST_PURGE = "(SELECT coalesce(max(id), 0) FROM contexts_purge)"

_GONE = """
    SELECT key FROM json_each_text(%(held)s::json) AS held(key, uid) WHERE NOT EXISTS (
        SELECT FROM contexts_page AS page WHERE page.key = held.key AND deleted_at IS NULL AND page.uid::text = held.uid
    )
"""


def drop_purged_pages(newest_purge: int) -> None:
    """Call it after caching what a statement read. One from before the last purge then has its copies checked too."""
    cache = page_cache()
    if newest_purge == cache.newest_purge:
        return
    cache.newest_purge = newest_purge
    try:
        if held := cache.uids():
            for (key,) in query(_GONE, {"held": json_text(held)}):
                cache.discard(key)
    except BaseException:
        cache.newest_purge = -1
        raise


def look_for_purges() -> None:
    if page_cache().size:
        with borrowed_connection():
            drop_purged_pages(query(f"SELECT {NEWEST_PURGE}")[0][0])


def watch_for_purges() -> None:
    """For a web process, which may send no statement for hours."""

    def watch() -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            try:
                look_for_purges()
            except DatabaseError as error:
                log.warning("Could not look for purges: %s", error)

    threading.Thread(target=watch, name="purges", daemon=True).start()
