"""Purging: the one way to remove a page for good, with everything that quotes it."""

import uuid
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Q
from django.dispatch import Signal

from contexts.access import PYTHON, Actor
from contexts.core.checks import check_key
from contexts.core.errors import NotFound
from contexts.core.json_io import json_text
from contexts.models import (
    FormerKey,
    LeaseTicket,
    MemoryLock,
    MiniBankPage,
    Page,
    Proposal,
    ProposedChange,
    Purge,
    Receipt,
    Revision,
    TodoList,
)
from contexts.services.uploads import discard_uploads
from contexts.storage.connection import borrowed_connection, query
from contexts.storage.purged import drop_purged_pages
from contexts.storage.writing import lock_pages

PERMISSION = "contexts.purge_page"

# Sent inside the purge's transaction, with a `trail`. A receiver gives whether it found anything to remove.
page_purged = Signal()

_REMOVE_PROPOSALS = """
    WITH changes AS (DELETE FROM contexts_proposedchange WHERE proposal_id = ANY(%(ids)s::bigint[]))
    DELETE FROM contexts_proposal WHERE id = ANY(%(ids)s::bigint[])
"""


@dataclass(frozen=True)
class Trail:
    """How to recognise what belongs to the pages that have a key. A former key was theirs only until the rename."""

    key: str
    uids: list[str]
    former_keys: list[FormerKey]
    writing_runs: list[uuid.UUID]

    @property
    def keys(self) -> set[str]:
        return {self.key, *(former.key for former in self.former_keys)}


@borrowed_connection()
def purge_page(key: str, *, actor: Actor) -> Purge:
    """Remove the live and binned pages with this key. It need not be a page's: runs may have only named it."""
    actor.check([check_key(key, "page")])
    with transaction.atomic():
        trail, found = _remove(key, None)
        if not found:
            raise NotFound(f"Nothing is stored under the key {key!r}.")
        record = Purge.objects.create(purged_by=str(actor))
        transaction.on_commit(lambda: _catch_stragglers(trail, record))
    return record


@borrowed_connection()
def _catch_stragglers(trail: Trail, record: Purge) -> None:
    """A run that began during the purge could still read the page. By now it has recorded that it uses the key."""
    drop_purged_pages(record.pk)
    with transaction.atomic():
        _remove(trail.key, trail)


def _remove(key: str, earlier: Trail | None) -> tuple[Trail, bool]:
    # One at a time, so that records are numbered in the order in which caches can see them.
    query("SELECT pg_advisory_xact_lock(7410, 0)")
    with lock_pages([key], PYTHON):
        pages = Page.objects.filter(key=key)
        writers = Revision.objects.filter(page__in=pages, author_kind="run").values_list("author_name", flat=True)
        trail = Trail(
            key,
            [*map(str, pages.values_list("uid", flat=True)), *(earlier.uids if earlier else ())],
            [*FormerKey.objects.filter(page__in=pages), *(earlier.former_keys if earlier else ())],
            [uuid.UUID(name) for name in writers.filter(author_name__regex="^[-0-9a-f]{36}$").distinct()],
        )
        found: list[object] = [answer for _, answer in page_purged.send(Page, trail=trail)]
        proposed = _proposed_with(key)
        for former in trail.former_keys:
            proposed |= _proposed_with(former.key) & Q(created_at__lte=former.until)
        found.append(remove_proposals(proposed))
        naming_it = (
            pages,
            MiniBankPage.objects.filter(key=key),
            LeaseTicket.objects.filter(page_key=key),
            Receipt.objects.filter(answer__contains=json_text(key)),
            TodoList.objects.filter(key=key),
            MemoryLock.objects.filter(Q(is_page=True, key=key) | Q(pages=[key])),
        )
        found += [rows.delete()[0] for rows in naming_it]
        found += map(discard_uploads, trail.keys)
    return trail, any(found)


def _proposed_with(key: str) -> Q:
    return Q(pk__in=ProposedChange.objects.filter(page_key=key).values("proposal")) | Q(sources__contains=[key])


def remove_proposals(which: Q) -> int:
    ids = list(Proposal.objects.filter(which).values_list("pk", flat=True))
    # By array, since there may be more of them than a statement can have parameters.
    query(_REMOVE_PROPOSALS, {"ids": ids})
    return len(ids)
