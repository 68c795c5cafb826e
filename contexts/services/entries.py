"""Changing one entry at a time, without overwriting what someone else has just saved."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q

from contexts.access import Actor
from contexts.core.changes import Change, RemoveEntry, SetEntry
from contexts.core.entry import LoreEntry, make_entry
from contexts.core.errors import Conflict, NotFound, Stale
from contexts.core.limits import check_key
from contexts.models import Entry, Page
from contexts.services.pages import Expected, get_page
from contexts.storage.writing import lock_page

_LINKS = ("linked_keys", "required_keys")


def get_entry(page_key: str, key: str, *, actor: Actor) -> Entry:
    return _current_entry(get_page(page_key, actor=actor), key, None)


def _current_entry(page: Page, key: str, expected: Expected) -> Entry:
    entry = page.entries.filter(key=check_key(key)).first()
    if entry is None:
        raise NotFound(f"There is no entry {key!r} on the page {page.key!r}.")
    if expected is not None and entry.etag not in expected:
        raise Stale(f"The entry {key!r} has changed since it was read.")
    return entry


def _check_free(page: Page, key: str) -> None:
    if page.entries.filter(key=key).exists():
        raise Conflict(f"the page already has an entry {key!r}.", field="key")


def create_entry(page_key: str, data: Mapping[str, Any], *, actor: Actor) -> Entry:
    entry = make_entry(data)
    with lock_page(page_key, actor) as page:
        _check_free(page.row, entry.key)
        page.write([SetEntry.of(entry)])
        return page.row.entries.get(key=entry.key)


def update_entry(
    page_key: str, key: str, fields: Mapping[str, Any], *, actor: Actor, whole: bool = False, expected: Expected = None
) -> Entry:
    """Set the fields given; with `whole`, reset the others. A different `key` renames it, and links to it follow."""
    fields = dict(fields)
    new_key = check_key(fields.pop("key", key))
    with lock_page(page_key, actor) as page:
        row = _current_entry(page.row, key, expected)
        changes: list[Change] = [SetEntry(new_key, fields, whole=whole)]
        if new_key != key:
            _check_free(page.row, new_key)
            renamed = row.lore.replace(**fields) if not whole else make_entry({**fields, "key": key})
            moved = SetEntry(
                new_key, renamed.given_fields() | _relinked(renamed, key, new_key), True, position=row.position
            )
            naming = Q(*(("options__contains", {name: [key]}) for name in _LINKS), _connector=Q.OR)
            others = page.row.entries.filter(naming).exclude(key=key)
            changes = [
                RemoveEntry(key),
                moved,
                *(SetEntry(one.key, _relinked(one.lore, key, new_key)) for one in others),
            ]
        page.write(changes)
        return page.row.entries.get(key=new_key)


def _relinked(entry: LoreEntry, old_key: str, new_key: str) -> dict[str, list[str]]:
    return {name: [new_key if key == old_key else key for key in getattr(entry, name)] for name in _LINKS}


def delete_entry(page_key: str, key: str, *, actor: Actor, expected: Expected = None) -> None:
    with lock_page(page_key, actor) as page:
        _current_entry(page.row, key, expected)
        page.write([RemoveEntry(key)])
