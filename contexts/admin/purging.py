"""Purging a page, and the record of purges."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from contexts.admin.base import actor_of, errors_on, posted, show
from contexts.admin.fields import Line
from contexts.admin.frame import all_pages
from contexts.admin.paging import newest_first, number_in
from contexts.models import Page, Purge
from contexts.services.purging import purge_page


class PurgeForm(forms.Form):
    key = Line(label="Page key", required=True, help_text="A live page, one in the bin, or a key that runs named.")
    confirm = Line(label="Type the key again to confirm", required=True)


def purge(request: HttpRequest) -> HttpResponse:
    """`?page=ID` fills in the key, which keeps it out of the address and so out of logs."""
    key = Page.objects.filter(pk=number_in(request, "page", 0)).values_list("key", flat=True).first() or ""
    form = PurgeForm(posted(request), initial={"key": key})
    if form.is_valid():
        typed = form.cleaned_data["key"]
        if form.cleaned_data["confirm"] != typed:
            form.add_error("confirm", "This is not the same key, so nothing was purged.")
        else:
            with errors_on(form):
                purge_page(Line().restore(typed, key), actor=actor_of(request))
                # Messages are kept in a cookie or the session, so this one does not name the page.
                messages.success(request, "Purged.")
                return redirect("admin:contexts_page_purge")
    listed = newest_first(request, Purge.objects.all(), "id")
    return show(request, "admin/contexts/page_purge.html", "Purge a page", all_pages(), form=form, **listed)
