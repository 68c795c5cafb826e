"""MiniBanks: the sets of pages that are used together."""

from contextlib import AbstractContextManager
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from contexts.admin.base import actor_of, find, show
from contexts.admin.fields import Keys, Line
from contexts.admin.paging import alphabetical
from contexts.admin.row_form import RowForm
from contexts.models import Page, StoredMiniBank
from contexts.services.minibanks import create_minibank, delete_minibank, update_minibank
from contexts.storage.writing import lock_minibanks


class MiniBankForm(RowForm[StoredMiniBank]):
    kind = StoredMiniBank

    name = Line(required=True)
    pages = Keys(rows=6, help_text="One on each line, in the order in which they appear in a prompt.")

    def lock(self) -> AbstractContextManager[object]:
        return lock_minibanks(self.rows)

    def store(self, values: dict[str, Any], row: StoredMiniBank | None) -> StoredMiniBank:
        actor = actor_of(self.request)
        if row is None:
            return create_minibank(values["name"], values["pages"], actor=actor)
        return update_minibank(row.name, actor=actor, pages=values["pages"], new_name=values["name"])


def minibank_list(request: HttpRequest) -> HttpResponse:
    listed = alphabetical(request, StoredMiniBank.objects.prefetch_related("members"), "name")
    return show(request, "admin/contexts/minibank_list.html", "MiniBanks", **listed)


def edit(request: HttpRequest, bank_id: int | None = None) -> HttpResponse:
    form = MiniBankForm(request, bank_id)
    if saved := form.save():
        return saved
    keys = form.row.pages if form.row else []
    pages = {page.key: page for page in Page.objects.live().filter(key__in=keys)}
    return form.show(members=[(key, pages.get(key)) for key in keys])


def delete(request: HttpRequest, bank_id: int) -> HttpResponse:
    name = find(StoredMiniBank.objects.all(), pk=bank_id).name
    delete_minibank(name, actor=actor_of(request))
    messages.success(request, f"Deleted “{name}”. Its pages are still there.")
    return redirect("admin:contexts_storedminibank_changelist")
