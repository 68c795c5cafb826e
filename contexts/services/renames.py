"""Finding the pages that a run means to write, when they have been renamed since it read them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime

from django.db import transaction
from msgspec import structs

from contexts.access import Actor
from contexts.core.writeback import Renamed
from contexts.models import FormerKey, Page
from contexts.storage.connection import borrowed_connection
from contexts.storage.writing import LockedPage, lock_pages

Pages = dict[str, LockedPage]


@contextmanager
def lock_with_renamed(
    read: Mapping[str, str],
    actor: Actor,
    *,
    since: datetime | None = None,
    begin: Callable[[], AbstractContextManager[object]] = transaction.atomic,
) -> Iterator[tuple[Pages, dict[str, Renamed]]]:
    """Lock the pages with these keys, and those that have lost one of them, in a transaction made by `begin`.

    `read` gives each key the uid of the page that was read under it, if one was. Otherwise a key that is now free
    means the page that gave it up after `since`.
    """
    actor.check(read)
    keys, locker = list(read), actor
    with borrowed_connection():
        while True:
            with begin(), lock_pages(keys, locker, savepoint=False) as locked:
                pages = {key: locked[key] for key in read}
                found = _renamed_rows(read, pages, since)
                if all(row.key in locked for row in found.values()):
                    yield pages, {key: _renamed(key, row, locked[row.key], actor) for key, row in found.items()}
                    return
                # Taking one more lock now, out of order, could deadlock.
                transaction.set_rollback(True)
            keys, locker = [*read, *(row.key for row in found.values())], structs.replace(actor, prefixes=())


def _renamed_rows(read: Mapping[str, str], pages: Pages, since: datetime | None) -> dict[str, Page]:
    lost = {key for key, uid in read.items() if uid and uid != pages[key].uid}
    free = {key for key, uid in read.items() if since and not uid and not pages[key].uid}
    rows: dict[str, Page] = {}
    if lost or free:
        for former in FormerKey.objects.filter(key__in=lost | free).select_related("page").order_by("until"):
            if str(former.page.uid) == read[former.key] or (former.key in free and since and former.until > since):
                rows.setdefault(former.key, former.page)
    return {key: row for key, row in rows.items() if row.key != key}


def _renamed(old_key: str, row: Page, page: LockedPage, actor: Actor) -> Renamed:
    in_reach, deleted = actor.may_use(row.key), row.deleted_at is not None
    if deleted or not in_reach:
        page = LockedPage(Page(key=old_key), actor)
    return Renamed(row.key, str(row.uid), page, row.key if in_reach else old_key, deleted)
