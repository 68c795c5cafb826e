"""MetadataBank: scratch state shared by everything in one process. It is never stored, traced or sent to a model."""

import threading
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, ClassVar

from contexts.core.minibank import split_keys


class MetadataBank:
    """Pages are replaced, never edited in place, and readers get copies: a page is always seen whole."""

    _pages: ClassVar[dict[str, dict[Any, Any]]] = {}
    _active: ClassVar[str | None] = None
    _lock = threading.Lock()

    @classmethod
    def set_meta(cls, key: str, page: Mapping[Any, Any]) -> None:
        with cls._lock:
            cls._pages[key] = dict(page)

    @classmethod
    def emplace(cls, key: str, page: Mapping[Any, Any]) -> None:
        """Merge `page` into the one there, which is created if need be. Incoming values win."""
        with cls._lock:
            cls._pages[key] = {**cls._pages.get(key, {}), **page}

    @classmethod
    def get_meta(cls, key: str) -> dict[Any, Any] | None:
        page = cls._pages.get(key)
        return None if page is None else dict(page)

    @classmethod
    def exists(cls, key: str) -> bool:
        return key in cls._pages

    @classmethod
    def delete(cls, key: str) -> bool:
        with cls._lock:
            return cls._pages.pop(key, None) is not None

    @classmethod
    def keys(cls) -> list[str]:
        with cls._lock:
            return list(cls._pages)

    @classmethod
    def clear(cls) -> None:
        with cls._lock:
            cls._pages.clear()
            cls._active = None

    @classmethod
    def debug_snapshot(cls) -> dict[str, str]:
        with cls._lock:
            pages = dict(cls._pages)
        return {key: str(page) for key, page in pages.items()}

    @classmethod
    def swap_meta(cls, key: str) -> None:
        """Make a page the active one. It is followed by name, so it is never stale."""
        with cls._lock:
            cls._active = key if key in cls._pages else None

    @classmethod
    def get_active_meta(cls) -> dict[Any, Any] | None:
        active = cls._active
        return None if active is None else cls.get_meta(active)

    @classmethod
    def pull_meta_page_keys_into(cls, target: MutableMapping[Any, Any], keys: str | Iterable[str]) -> None:
        """Copy pages into `target` in order, so the last one wins. Missing pages are skipped."""
        ordered = split_keys(keys)
        with cls._lock:
            pages = [cls._pages.get(key, {}) for key in ordered]
        for page in pages:
            target.update(page)
