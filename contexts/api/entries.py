from itertools import islice
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, structs

from contexts.api.access import READ, WRITE
from contexts.api.base import ApiView, Operation
from contexts.api.paging import ListQuery, place_in, where_given
from contexts.api.shapes import Listing, Number, fields_of, given, list_of, one_or_many, output, partial
from contexts.core.entry import LoreEntry
from contexts.core.segments import segment
from contexts.core.snapshot import Snapshot
from contexts.models import Entry
from contexts.services import browsing, entries
from contexts.services.pages import get_page, get_snapshot

# How many matches are put to the other filters at once, when those have turned some away.
SEARCH_BATCH = 2_000
FLAGS = ("enabled", "constant", "pinned", "locked")

EntryBody = output("Entry", {"url": str, **fields_of(LoreEntry), "version": int})
NewEntry = partial("NewEntry", fields_of(LoreEntry), required=["key"], echoing=EntryBody)
EntryEdit = partial("EntryEdit", fields_of(LoreEntry), echoing=EntryBody)


class EntryQuery(ListQuery, kw_only=True):
    key: list[str] = []
    prefix: Annotated[str, Meta(description="The key starts with this.")] = ""
    search: Annotated[str, Meta(description="Each word is in the key, title, triggers or value, in any case.")] = ""
    folder: str = ""
    changed_since: Annotated[Number, Meta(description="Changed after this version of the page.")] = 0
    enabled: bool | UnsetType = UNSET
    constant: bool | UnsetType = UNSET
    pinned: bool | UnsetType = UNSET
    locked: bool | UnsetType = UNSET

    def filter(self, rows: Any) -> Any:
        rows = rows.filter(
            **where_given(key__in=self.key, key__startswith=self.prefix, version__gt=self.changed_since),
            **where_given(options__contains=self.folder and {"folder": self.folder}),
        )
        usual = LoreEntry("")
        for flag in FLAGS:
            if (wanted := getattr(self, flag)) is not UNSET:
                # A row stores only the flags that differ from their defaults.
                keep = rows.exclude if wanted == getattr(usual, flag) else rows.filter
                rows = keep(options__has_key=flag)
        return rows

    def found_in(self, page: Snapshot, rows: Any) -> Any:
        """Enough of the `rows` that match the search to fill this list and show whether another follows."""
        beyond = (0, "", place_in(self.cursor, rows, "position")) if self.cursor else None
        matches = browsing.matching(page.entries, browsing.Query(self.search), beyond)
        found: list[int] = []
        size = self.limit + 1
        while len(found) <= self.limit and (keys := [row.entry.key for row in islice(matches, size)]):
            found += rows.filter(key__in=keys).values_list("position", flat=True)
            size = SEARCH_BATCH
        return rows.filter(position__in=found)


class EntryBase(ApiView):
    def presenter(self, page: str) -> Any:
        collection = self.url("pages", page, "entries")
        return lambda lore, version: EntryBody(f"{collection}{segment(lore.key)}/", *structs.astuple(lore), version)

    def tagged(self, page: str, entry: Entry) -> Any:
        self.tag(entry.etag)
        return self.presenter(page)(entry.lore, entry.version)


class EntriesView(EntryBase):
    @Operation(READ, list_of(EntryBody), query=EntryQuery, etag=True)
    def get(self, page: str, query: EntryQuery) -> Any:
        """List a page's entries, in page order
        The ETag is the page's.
        """
        row = get_page(page, actor=self.actor)
        self.tag(row.etag)
        present = self.presenter(page)
        rows = query.filter(Entry.objects.filter(page_id=row.pk))
        if query.search:
            rows = query.found_in(get_snapshot(page, actor=self.actor), rows)
        return self.listing(query, rows, "position", lambda entry: present(entry.lore, entry.version))

    @Operation(
        WRITE,
        (EntryBody, list_of(EntryBody)),
        201,
        body=one_or_many(NewEntry),
        items="entries",
        etag=True,
    )
    def post(self, page: str, body: Any) -> Any:
        """Add an entry, or a list of them, all or none
        A key that is taken gets 409; `merge` overwrites instead. `If-Match` takes the page's ETag.
        """
        if not isinstance(body, list):
            entry = entries.create_entry(page, given(body), actor=self.actor, expected=self.expected)
            return self.created(self.tagged(page, entry))
        row, added = entries.create_entries(page, list(map(given, body)), actor=self.actor, expected=self.expected)
        self.tag(row.etag)
        present = self.presenter(page)
        return Listing([present(lore, row.version) for lore in added], None)


class EntryView(EntryBase):
    @Operation(READ, EntryBody, etag=True)
    def get(self, page: str, key: str) -> Any:
        """Read an entry"""
        return self.tagged(page, entries.get_entry(page, key, actor=self.actor))

    @Operation(WRITE, EntryBody, body=EntryEdit, etag=True)
    def put(self, page: str, key: str, body: Any) -> Any:
        """Replace an entry
        Fields left out go back to their defaults.
        """
        return self.update(page, key, body, whole=True)

    @Operation(WRITE, EntryBody, body=EntryEdit, etag=True)
    def patch(self, page: str, key: str, body: Any) -> Any:
        """Change the fields given
        Another `key` renames the entry, and links to it follow.
        """
        return self.update(page, key, body, whole=False)

    @Operation(WRITE, etag=True)
    def delete(self, page: str, key: str) -> None:
        """Remove an entry"""
        entries.delete_entry(page, key, actor=self.actor, expected=self.expected)

    def update(self, page: str, key: str, body: Any, *, whole: bool) -> Any:
        entry = entries.update_entry(page, key, given(body), actor=self.actor, whole=whole, expected=self.expected)
        return self.tagged(page, entry)
