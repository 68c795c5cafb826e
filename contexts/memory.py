"""MEMORY_ONLY pages: they live in this process and need neither Django nor a database."""

import threading
from collections.abc import Iterable

from msgspec import structs

from contexts.core.changes import Change, entry_keys
from contexts.core.draft import Draft
from contexts.core.entry import PageSettings, new_id
from contexts.core.shelf import Origin
from contexts.core.snapshot import Snapshot


class MemoryPage:
    """Hold `lock` while writing. Reading needs no lock, since a snapshot never changes."""

    def __init__(self, key: str) -> None:
        self.uid = new_id()
        self._snapshot = structs.replace(Snapshot.empty(Origin(key)), uid=self.uid)
        self._changed_at: dict[str, int] = {}

    @property
    def settings(self) -> PageSettings:
        return self._snapshot.origin.settings

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def excerpt(self, changes: Iterable[Change]) -> Snapshot:
        return self._snapshot

    def changed_since(self, version: int) -> set[str]:
        keys = set()
        for key in reversed(self._changed_at):
            if self._changed_at[key] <= version:
                break
            keys.add(key)
        return keys

    def write(self, changes: Iterable[Change], action: str = "edit") -> Draft:
        draft = Draft(self._snapshot, history=True).apply_all(changes)
        if draft.done:
            self.save(draft, action)
        return draft

    def save(self, draft: Draft, action: str, note: str = "") -> None:
        version = self._snapshot.version + 1
        for key in entry_keys(draft.done):
            # Kept in order of change, so that `changed_since` reads only the end.
            self._changed_at.pop(key, None)
            self._changed_at[key] = version
        self._snapshot = structs.replace(draft.seal(), version=version)


pages: dict[str, MemoryPage] = {}
lock = threading.RLock()
