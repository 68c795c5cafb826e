"""Pages as TPipe's context windows."""

from typing import Any

from contexts.access import Actor
from contexts.core.changes import Change
from contexts.core.entry import LoreEntry
from contexts.core.snapshot import Snapshot
from contexts.core.writeback import fingerprint
from contexts.formats import tpipe
from contexts.memory_protocol import versions
from contexts.memory_protocol.locks import is_page_locked, locked_entries
from contexts.memory_protocol.posting import difference_from, read_posted
from contexts.services.pages import get_snapshot
from contexts.services.proposals import StoredQueue
from contexts.services.receipts import digest_of, find_receipt, keep_receipt
from contexts.storage.reading import read_page
from contexts.storage.writing import LockedPage, lock_page

NOTE = "from a TPipe program"


def read_window(key: str, *, actor: Actor) -> dict[str, Any]:
    page = get_snapshot(key, actor=actor)
    if is_page_locked(key):
        return _window(Snapshot.empty()) | {"version": versions.WHILE_LOCKED}
    return _window(page)


def selectable_entries(key: str, *, actor: Actor) -> list[LoreEntry]:
    page = get_snapshot(key, actor=actor)
    if is_page_locked(key):
        return []
    hidden = locked_entries(key)
    return [entry for entry in page.entries.items() if entry.enabled and entry.key.lower() not in hidden]


def post_window(key: str, data: dict[str, Any], sent: int, *, actor: Actor) -> dict[str, Any]:
    """Store a window, whose version is `sent`, as its difference from the page. Returns the page as stored."""
    request = digest_of(actor, key, data)
    with lock_page(key, actor, must_exist=False) as page:
        standing = versions.standing(sent, page.row.version) if page.uid else "replacing"
        locked = bool(page.uid) and is_page_locked(key)
        # A client that finds a page locked may not read it at all, and start from a new window: version 0, or 1.
        if locked and sent in (0, 1):
            standing = "ahead"
        if standing != "stale":
            if _store(page, data, standing, locked=locked):
                keep_receipt(digest_of(request, page.uid), versions.RETRY_WINDOW)
        elif find_receipt(digest_of(request, page.uid)) is None:
            raise versions.stale(key, sent, page.row.version)
    return _window(read_page(key, actor))


def _store(page: LockedPage, data: dict[str, Any], standing: versions.Standing, *, locked: bool) -> bool:
    """Whether the page changed."""
    now, seen = page.snapshot(), standing != "ahead"
    hidden = locked_entries(page.row.key)
    found = difference_from(
        now,
        read_posted(data, now),
        seen=seen,
        removes=(lambda key: key.lower() not in hidden) if seen and not locked else None,
        reorders=standing == "replacing",
    )
    page.write(found.changes, "replace" if standing == "replacing" else "edit", NOTE)
    _hold(page, found.held)
    return page.row.version != now.version


def _hold(page: LockedPage, changes: list[Change]) -> None:
    queue, key = StoredQueue(page.actor), page.row.key
    known = queue.known(key, [*map(fingerprint, changes)]) if changes else set()
    if fresh := [(key, change) for change in changes if fingerprint(change) not in known]:
        queue.hold(fresh, f"a TPipe program wrote to entries of {key!r} that it had not been shown", {key: page.uid})


def _window(page: Snapshot) -> dict[str, Any]:
    return tpipe.window_of(page) | {"version": versions.shown(page.version)}
