"""MiniBanks: the sets of pages that are used together."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from contexts.admin.base import actor_of, errors_on, posted, show
from contexts.admin.fields import EditForm, Keys, Line
from contexts.admin.paging import alphabetical
from contexts.core.errors import NotFound, Stale
from contexts.models import Page, StoredMiniBank
from contexts.services.minibanks import create_minibank, delete_minibank, update_minibank


class MiniBankForm(EditForm):
    name = Line(required=True)
    pages = Keys(rows=6, help_text="One on each line, in the order in which they appear in a prompt.")


def _stored(bank_id: int) -> StoredMiniBank:
    bank = StoredMiniBank.objects.filter(pk=bank_id).first()
    if bank is None:
        raise NotFound("There is no such MiniBank.")
    return bank


def minibank_list(request: HttpRequest) -> HttpResponse:
    listed = alphabetical(request, StoredMiniBank.objects.prefetch_related("members"), "name")
    return show(request, "admin/contexts/minibank_list.html", "MiniBanks", **listed)


def edit(request: HttpRequest, bank_id: int | None = None) -> HttpResponse:
    bank = None if bank_id is None else _stored(bank_id)
    keys = bank.pages if bank else []
    form = MiniBankForm(posted(request), {"name": bank.name if bank else "", "pages": keys})
    if form.is_valid():
        with errors_on(form):
            edits, actor = form.edits(), actor_of(request)
            if bank is None:
                saved = create_minibank(edits.get("name", ""), edits.get("pages", []), actor=actor)
            elif "pages" in edits and form.originals["pages"] != keys:
                form.rebase({"pages": keys})
                raise Stale("someone else changed its pages. Save again to replace their list.", field="pages")
            else:
                saved = update_minibank(bank.name, actor=actor, pages=edits.get("pages"), new_name=edits.get("name"))
            messages.success(request, f"Saved “{saved.name}”.")
            return redirect("admin:contexts_storedminibank_change", saved.pk)
    pages = {page.key: page for page in Page.objects.live().filter(key__in=keys)}
    return show(
        request,
        "admin/contexts/minibank.html",
        bank.name if bank else "New MiniBank",
        [("MiniBanks", reverse("admin:contexts_storedminibank_changelist"))],
        form=form,
        bank=bank,
        members=[(key, pages.get(key)) for key in keys],
        can_change=bank is None or request.user.has_perm("contexts.change_storedminibank"),
    )


def delete(request: HttpRequest, bank_id: int) -> HttpResponse:
    name = _stored(bank_id).name
    delete_minibank(name, actor=actor_of(request))
    messages.success(request, f"Deleted “{name}”. Its pages are still there.")
    return redirect("admin:contexts_storedminibank_changelist")
