"""A page's context elements and its conversation."""

from typing import get_args

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from contexts.admin.base import actor_of, errors_on, posted
from contexts.admin.fields import Text
from contexts.admin.frame import announce, if_written, live_page, show_page
from contexts.admin.paging import newest_first
from contexts.core.changes import AddElement, AddTurn, Change, RemoveElement, RemoveTurn
from contexts.core.checks import check_key, check_text
from contexts.core.entry import Element, Role, Turn
from contexts.models import Page
from contexts.services.editing import rewrite_element
from contexts.services.pages import change_page


class ElementForm(forms.Form):
    text = Text(label="New element", required=True, rows=2)

    def checked_text(self) -> str:
        return check_text(self.cleaned_data["text"], "text")


class TurnForm(ElementForm):
    text = Text(label="New turn", required=True, rows=2)
    role = forms.ChoiceField(label="Speaker", choices=[(role, role) for role in get_args(Role)])


def elements(request: HttpRequest, page_id: int) -> HttpResponse:
    page = live_page(page_id)
    if doomed := request.POST.get("delete"):
        return _write(request, page, RemoveElement(doomed), "Deleted the element.")
    form = ElementForm(posted(request))
    if form.is_valid():
        with errors_on(form):
            if edited := request.POST.get("element"):
                stored = page.elements.filter(item_id=check_key(edited, "element")).first()
                text = Text().restore(form.checked_text(), stored.text if stored else "")
                saved = rewrite_element(page.key, edited, text, actor=actor_of(request))
                announce(request, "Saved the element.", if_written(page, saved))
                return redirect(request.get_full_path())
            return _write(request, page, AddElement(Element(form.checked_text())), "Added the element.")
    listed = newest_first(request, page.elements.all(), "position")
    return show_page(request, page, "elements", "elements", form=form, **listed)


def conversation(request: HttpRequest, page_id: int) -> HttpResponse:
    page = live_page(page_id)
    if doomed := request.POST.get("delete"):
        return _write(request, page, RemoveTurn(doomed), "Deleted the turn.")
    form = TurnForm(posted(request))
    if form.is_valid():
        with errors_on(form):
            turn = Turn(form.cleaned_data["role"], form.checked_text())
            return _write(request, page, AddTurn(turn), "Added the turn.")
    listed = newest_first(request, page.turns.all(), "position")
    return show_page(request, page, "conversation", "conversation", form=form, **listed)


def _write(request: HttpRequest, page: Page, change: Change, said: str) -> HttpResponse:
    saved = change_page(page.key, [change], actor=actor_of(request))
    if saved.version > page.version:
        announce(request, said, [saved])
    else:
        messages.warning(request, "Nothing was deleted: someone else had already changed or deleted it.")
    return redirect(request.get_full_path())
