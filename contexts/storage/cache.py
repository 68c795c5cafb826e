"""This process's copies of stored pages. Only `reading` decides whether one is still current."""

import functools

from django.conf import settings

from contexts.core.cache import DEFAULT_BYTES, PageCache


@functools.cache
def page_cache() -> PageCache:
    return PageCache(getattr(settings, "TPIPE_CACHE_BYTES", None) or DEFAULT_BYTES)
