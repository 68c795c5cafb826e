"""The models that the admin lists, and the permission that each of their screens needs."""

from django.contrib import admin
from django.urls import URLPattern

from contexts.admin import (
    bulk,
    entries,
    entry_table,
    health,
    history,
    items,
    minibanks,
    pages,
    proposals,
    purging,
    transfer,
    trial,
)
from contexts.admin.base import ScreenAdmin, View, screen
from contexts.admin.frame import ADD, CHANGE, DELETE, VIEW
from contexts.models import Page, Proposal, StoredMiniBank
from contexts.services.purging import PERMISSION as PURGE


@admin.register(Page)
class PageAdmin(ScreenAdmin):
    def get_urls(self) -> list[URLPattern]:
        one = "<int:page_id>/"
        screens: list[tuple[str, View, str, str | None, str | None]] = [
            ("", pages.page_list, "changelist", VIEW, None),
            ("add/", pages.add, "add", ADD, ADD),
            ("open/", pages.open_by_key, "open", VIEW, None),
            ("suggest/", pages.suggest, "suggest", VIEW, None),
            ("bin/", pages.page_bin, "bin", VIEW, DELETE),
            ("purge/", purging.purge, "purge", PURGE, PURGE),
            ("undo/", history.undo, "undo", None, CHANGE),
            ("test/", trial.try_text, "test", VIEW, VIEW),
            # Importing also needs add or change permission, by whether the page exists.
            ("import/", transfer.import_file, "import", VIEW, VIEW),
            ("import/progress/", transfer.progress, "import_progress", VIEW, None),
            (one + "change/", entry_table.table, "change", VIEW, None),
            (one + "cell/", entry_table.save_cell, "cell", None, CHANGE),
            (one + "suggest/", entry_table.suggest, "suggest_entries", VIEW, None),
            (one + "bulk/", bulk.bulk_edit, "bulk", None, CHANGE),
            (one + "entry/", entries.edit, "entry", VIEW, CHANGE),
            (one + "entry/add/", entries.add, "entry_add", CHANGE, CHANGE),
            (one + "entry/delete/", entries.delete, "entry_delete", None, CHANGE),
            (one + "test/", trial.try_text, "test", VIEW, VIEW),
            (one + "health/", health.report, "health", VIEW, None),
            (one + "elements/", items.elements, "elements", VIEW, CHANGE),
            (one + "conversation/", items.conversation, "conversation", VIEW, CHANGE),
            (one + "history/", history.revisions, "history", VIEW, None),
            (one + "history/<int:version>/", history.revision, "revision", VIEW, None),
            (one + "history/<int:version>/revert/", history.revert, "revert", None, CHANGE),
            (one + "bin/", history.entry_bin, "entry_bin", VIEW, CHANGE),
            (one + "import/", transfer.import_file, "import", VIEW, CHANGE),
            (one + "export/", transfer.export_file, "export", VIEW, None),
            (one + "settings/", pages.settings, "settings", VIEW, CHANGE),
            (one + "clone/", pages.clone, "clone", ADD, ADD),
            (one + "delete/", pages.delete, "delete", DELETE, DELETE),
        ]
        return [screen(at, view, f"contexts_page_{name}", get=get, post=post) for at, view, name, get, post in screens]


@admin.register(StoredMiniBank)
class MiniBankAdmin(ScreenAdmin):
    def get_urls(self) -> list[URLPattern]:
        view, add, change, delete = (f"contexts.{verb}_storedminibank" for verb in ("view", "add", "change", "delete"))
        return [
            screen("", minibanks.minibank_list, "contexts_storedminibank_changelist", get=view),
            screen("add/", minibanks.edit, "contexts_storedminibank_add", get=add, post=add),
            screen("<int:bank_id>/change/", minibanks.edit, "contexts_storedminibank_change", get=view, post=change),
            screen("<int:bank_id>/delete/", minibanks.delete, "contexts_storedminibank_delete", post=delete),
        ]


@admin.register(Proposal)
class ProposalAdmin(ScreenAdmin):
    def has_add_permission(self, request: object) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        view, change = "contexts.view_proposal", "contexts.change_proposal"
        return [
            screen("", proposals.queue, "contexts_proposal_changelist", get=view),
            screen("<int:proposal_id>/change/", proposals.review, "contexts_proposal_change", get=view, post=change),
        ]
