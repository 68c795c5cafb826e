from django.urls import path, re_path

from contexts.api.base import NoSuchRoute
from tpipe_site.api.docs import ROUTES, DocsView, RootView, SchemaView

urlpatterns = [
    *ROUTES,
    path("", RootView.as_view(), name="tpipe-root"),
    path("schema/", SchemaView.as_view(), name="tpipe-schema"),
    path("docs/", DocsView.as_view(), name="tpipe-docs"),
    re_path("", NoSuchRoute.as_view()),
]
