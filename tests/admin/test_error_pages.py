"""An error that no screen handles still says what happened, and leads home."""

import pytest
from django.test import Client

from contexts.admin import pages
from tests.support.curator import PAGES

pytestmark = pytest.mark.django_db


def assert_explained(response, status, words):
    assert response.status_code == status
    assert words in response.text
    assert 'href="/admin/"' in response.text


def test_a_wrong_address(admin_client):
    assert_explained(admin_client.get("/admin/nowhere/"), 404, "nothing at this address")


def test_a_missing_permission(client, django_user_model):
    client.force_login(django_user_model.objects.create(username="new", is_staff=True))
    assert_explained(client.get(PAGES), 403, "add you to a group")


def test_an_expired_form():
    assert_explained(Client(enforce_csrf_checks=True).post("/admin/login/"), 403, "Nothing was saved")


def test_a_crash(admin_client, monkeypatch):
    monkeypatch.setattr(pages, "containing", lambda *_: 1 / 0)
    admin_client.raise_request_exception = False
    assert_explained(admin_client.get(f"{PAGES}bin/"), 500, "Something went wrong")
