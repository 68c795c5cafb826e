"""Dropping this process's copies of purged pages. Statements that it sends anyway tell it of each purge."""

from contexts.core.limits import json_text
from contexts.storage.cache import page_cache
from contexts.storage.connection import query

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
