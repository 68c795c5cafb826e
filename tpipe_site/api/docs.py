import functools
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request

import contexts.api.urls
import pipelines.api.urls
from contexts.api.base import ApiView, json_response
from contexts.api.openapi import describe

ROUTES = [*contexts.api.urls.urlpatterns, *pipelines.api.urls.urlpatterns]
INFO = {"title": "tpipe-site", "version": "1", "description": "Lore pages, pipelines and their runs."}


@functools.cache
def openapi_document() -> dict[str, Any]:
    return describe(ROUTES, reverse("tpipe-root"), INFO)


class DescriptionView(ApiView):
    """Open to any key, and to a browser that is logged in to the admin."""

    authentication_classes = (*ApiView.authentication_classes, SessionAuthentication)


class RootView(DescriptionView):
    def get(self, request: Request) -> HttpResponse:
        names = [*(route.name.removeprefix("tpipe-") for route in ROUTES if route.name), "schema", "docs"]
        return json_response({name: self.url(name) for name in names})


class SchemaView(DescriptionView):
    def get(self, request: Request) -> HttpResponse:
        return json_response(openapi_document())


class DocsView(DescriptionView):
    def get(self, request: Request) -> HttpResponse:
        return render(request._request, "api_docs.html", {"document": openapi_document()})

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, NotAuthenticated) and "text/html" in self.request.headers.get("Accept", ""):
            return redirect_to_login(self.request.path)
        return super().handle_exception(exc)
