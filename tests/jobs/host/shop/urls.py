from django.contrib import admin
from django.urls import include, path  # noqa: F401

urlpatterns = [path("backoffice/", admin.site.urls)]
