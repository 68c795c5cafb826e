"""ContextBank: pages by key, for Python callers. Django is imported only when a stored page may be involved."""

import enum
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from contexts import memory
from contexts.access import current_actor
from contexts.core.changes import Change
from contexts.core.errors import BadInput, Conflict, ContextError
from contexts.core.limits import check_key
from contexts.core.merging import difference
from contexts.core.minibank import MiniBank
from contexts.core.snapshot import Snapshot
from contexts.core.window import ContextWindow
from contexts.core.writeback import NOTHING_WRITTEN, OnConflict, PageWrite, WriteResult, write_back

if TYPE_CHECKING:
    from contexts.storage.database import Database
    from contexts.storage.writing import LockedPage

DEFAULT_PAGE = "default"


class StorageMode(enum.StrEnum):
    MEMORY_AND_DISK = "MEMORY_AND_DISK"
    DISK_ONLY = "DISK_ONLY"
    MEMORY_ONLY = "MEMORY_ONLY"


class ContextBank:
    """A `mode` applies when a call creates the page: a write never changes a page's mode."""

    @classmethod
    def get_context_from_bank(cls, key: str = DEFAULT_PAGE) -> ContextWindow:
        """The caller's own copy of a page. A missing page is empty."""
        return ContextWindow.of(cls.snapshots([key])[key])

    @classmethod
    def emplace(cls, key: str, window: ContextWindow, mode: StorageMode | None = None) -> None:
        """Replace a page's entries, elements and turns. A new page also takes the window's settings."""
        cls._replace({key: window}, mode)

    @classmethod
    @contextmanager
    def edit(cls, key: str = DEFAULT_PAGE, mode: StorageMode | None = None) -> Iterator[ContextWindow]:
        """Read, change and write a page while nobody else can write it. An exception writes nothing."""
        with _opened([key], mode) as pages:
            window = ContextWindow.of(pages[key].snapshot())
            yield window
            if window.changes:
                pages[key].write(window.changes)

    @classmethod
    def exists(cls, key: str) -> bool:
        return cls.get_storage_mode(key) is not None

    @classmethod
    def get_page_keys(cls, prefix: str = "") -> list[str]:
        stored = _database().keys(prefix) if _has_database() else []
        return sorted({*stored, *(key for key in list(memory.pages) if key.startswith(prefix))})

    @classmethod
    def get_storage_mode(cls, key: str) -> StorageMode | None:
        if _has_database() and (mode := _database().storage_mode(key)):
            return StorageMode(mode)
        return StorageMode.MEMORY_ONLY if key in memory.pages else None

    @classmethod
    def set_storage_mode(cls, key: str, mode: StorageMode) -> None:
        """Switch a stored page between MEMORY_AND_DISK and DISK_ONLY."""
        _database().set_storage_mode(key, mode)

    @classmethod
    def delete(cls, key: str) -> bool:
        """Whether there was such a page. A stored one goes to the bin."""
        with memory.lock:
            forgotten = memory.pages.pop(key, None) is not None
        return (_has_database() and _database().delete(key)) or forgotten

    @classmethod
    def clear_memory(cls) -> None:
        """Forget this process's MEMORY_ONLY pages and its cached copies of stored ones."""
        with memory.lock:
            memory.pages.clear()
        if _has_database():
            _database().clear_cache()

    @classmethod
    def get_mini_bank(cls, name: str) -> MiniBank:
        """A stored MiniBank's pages, as they all stood at one moment."""
        pages = cls.snapshots(cls.mini_bank_pages(name))
        return MiniBank({key: ContextWindow.of(snapshot) for key, snapshot in pages.items()})

    @classmethod
    def save_mini_bank(cls, name: str, bank: MiniBank) -> None:
        """Replace each of its pages and store the set under `name`, in one transaction."""
        with _database().saving_minibank(name, list(bank.context_map)):
            cls._replace(bank.context_map, StorageMode.MEMORY_AND_DISK)

    @classmethod
    def mini_bank_pages(cls, name: str) -> list[str]:
        return _database().minibank_pages(name)

    @classmethod
    def snapshots(cls, keys: Sequence[str]) -> dict[str, Snapshot]:
        stored = _database().read(keys) if _has_database() or not memory.pages.keys() >= set(keys) else {}
        pages = {}
        for key in keys:
            local = memory.pages.get(key)
            pages[key] = local.snapshot() if local and not (key in stored and stored[key].uid) else stored[key]
        return pages

    @classmethod
    def write_back(cls, writes: Sequence[PageWrite], on_conflict: OnConflict) -> list[WriteResult]:
        """Write a pipeline's changes to all its pages, or to none."""
        with _opened([write.page for write in writes], None) as pages:
            stored = not any(isinstance(page, memory.MemoryPage) for page in pages.values())
            return write_back(pages, writes, _database().review_queue() if stored else _NoReview(), on_conflict)

    @classmethod
    def _replace(cls, windows: dict[str, ContextWindow], mode: StorageMode | None) -> None:
        with _opened(list(windows), mode) as pages:
            for key, window in windows.items():
                now = pages[key].snapshot()
                settings = [] if now.version else [window.settings_change()]
                pages[key].write([*settings, *difference(now, window.snapshot())], "replace")


@contextmanager
def _opened(keys: list[str], mode: StorageMode | None) -> Iterator[dict[str, "LockedPage | memory.MemoryPage"]]:
    """Lock pages, wherever each one lives. A stored page always wins over one in memory with the same key."""
    mode = _checked_mode(mode)
    in_memory = [
        key for key in map(check_key, keys) if mode is StorageMode.MEMORY_ONLY or (mode is None and key in memory.pages)
    ]
    pages: dict[str, LockedPage | memory.MemoryPage] = {}
    with ExitStack() as held:
        if in_memory:
            held.enter_context(memory.lock)
        if _has_database() or len(in_memory) < len(keys):
            pages.update(held.enter_context(_database().lock(keys, mode)))
        for key in in_memory:
            if key not in pages or not pages[key].uid:
                pages[key] = memory.pages.get(key) or memory.MemoryPage(key)
            elif mode is StorageMode.MEMORY_ONLY:
                raise Conflict(f"{key!r} is a stored page, which a MEMORY_ONLY page may not hide. Use another key.")
        yield pages
        memory.pages.update({key: page for key, page in pages.items() if isinstance(page, memory.MemoryPage)})
    for key, page in pages.items():
        if page.uid and not isinstance(page, memory.MemoryPage):
            memory.pages.pop(key, None)


def _checked_mode(mode: StorageMode | None) -> StorageMode | None:
    try:
        return None if mode is None else StorageMode(mode)
    except ValueError:
        raise BadInput(f"must be one of {', '.join(StorageMode)}.", field="mode") from None


def _has_database() -> bool:
    return "django.apps.registry" in sys.modules and sys.modules["django.apps.registry"].apps.ready


def _database() -> "Database":
    if not _has_database():
        raise ContextError(
            "Stored pages need the database: call django.setup() first, "
            "or create the page with ContextBank.emplace(key, window, mode=StorageMode.MEMORY_ONLY)."
        )
    from contexts.storage.database import Database

    return Database(current_actor.get())


class _NoReview:
    def known(self, page: str, fingerprints: Iterable[str]) -> set[str]:
        return set()

    def hold(self, changes: list[tuple[str, Change]], reason: str) -> int:
        raise Conflict(f"{NOTHING_WRITTEN}: {reason}, and changes to a MEMORY_ONLY page cannot be held for review.")
