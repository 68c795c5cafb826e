import pytest
from django.db import OperationalError

from contexts.core.limits import LIMITS
from contexts.models import Revision
from tests.api.conftest import Api

ENTRIES = "pages/world/entries/"


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("path", "raw", "field", "cause"),
    [
        ("pages/", "", "key", "required"),
        ("pages/", '{"key": " "}', "key", "blank"),
        ("pages/", '{"key": "p", "recal": "all"}', "recal", "not a known field"),
        ("pages/", '{"key": "p", "recall": "some"}', "recall", "some"),
        ("pages/", '{"key": "p", "context_elements": "x"}', "context_elements", "array"),
        ("pages/", '{"key": "p", "entries": [{"key": "a"}, {"key": "b", "x": 1}]}', "entries[1].x", "not a known"),
        ("pages/", '{"key": "p", "entries": [{"key": "a", "value": "\\ud800"}]}', "entries[0].value", "surrogate"),
        ("pages/", '{"key": "p",', "", "JSON"),
        ("pages/", b'{"key": "\xff"}', "", "JSON"),
        ("pages/", "[]", "", "object"),
        (ENTRIES, '{"key": "a", "value": "\\u0000"}', "value", "NUL"),
        (ENTRIES, '{"key": "a", "\\u0000": 1}', "\ufffd", "not a known field"),
        (ENTRIES, '{"key": "%s"}' % ("k" * 501), "key", "500"),
        (ENTRIES, '{"key": "a", "value": "%s"}' % ("v" * (2**20 + 1)), "value", "limit"),
        (ENTRIES, '[{"key": "a", "weight": 9223372036854775808}]', "entries[0].weight", "<="),
        (ENTRIES, '{"key": "a", "weight": %s}' % ("9" * 5000), "weight", "inf"),
        (ENTRIES, '{"key": "a", "probability": NaN}', "probability", "nan"),
        (ENTRIES, '{"key": "a", "extras": {"x": 1e999}}', "extras.x", "inf"),
        (ENTRIES, '{"key": "a", "extras": {"x": ' + nested(65) + "}}", "extras", "64"),
        (ENTRIES, nested(100_000), "", "64"),
        ("pages/world/merge/", '{"entries": [{"key": "a"}], "scheme": "x"}', "scheme", "x"),
        ("pages/world/select/", "{}", "text", "required"),
        ("pages/world/select/", '{"text": "\\u0000"}', "text", "NUL"),
        ("pages/world/turns/", '[{"role": "bard", "content": ""}]', "turns[0].role", "bard"),
        ("pages/world/revert/", '{"version": 7}', "version", "between"),
        ("models/", '{"name": "m", "provider": "openai", "model_id": "x", "api_key_env": "HOME"}', "api_key_env", "TP"),
        ("pipelines/", "[]", "definition", "object"),
    ],
    ids=lambda part: str(part)[:40],
)
def test_a_bad_body_is_refused_by_field_and_writes_nothing(api, world, path, raw, field, cause):
    error = api.refused(400, "POST", path, raw=raw)

    assert (error["code"], error["field"]) == ("invalid", field)
    assert cause in error["message"]
    assert Revision.objects.count() == 1


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("pages/?limit=0", "limit"),
        ("pages/?limit=1001", "limit"),
        ("pages/?limit=1&limit=2", "limit"),
        ("pages/?prefx=a", "prefx"),
        ("pages/?search=%00", "search"),
        ("pages/?cursor=nonsense", "cursor"),
        ("runs/?cursor=IngiIA==", "cursor"),
        ("runs/?status=done", "status"),
        ("runs/?since=yesterday", "since"),
        ("runs/?before=2027", "before"),
        ("pages/a%00/", "page"),
        ("pages/world/export/?as=pdf", "as"),
    ],
)
def test_a_bad_address_is_refused_by_field(api, path, field):
    assert api.refused(400, "GET", path)["field"] == field


def test_errors_from_outside_the_views_have_the_same_shape(api, monkeypatch):
    assert "slash" in api.refused(404, "POST", "pages", {"key": "p"})["message"]
    for path in ("nothing/", "runs/17/", f"proposals/{10**30}/", "pages/a/b/c%0A/"):
        assert api.refused(404, "GET", path)["code"] == "not_found"
    assert api.refused(405, "DELETE", "pages/")["code"] == "method_not_allowed"
    assert api.call("DELETE", "pages/")["Allow"] == "GET, HEAD, POST"
    api.refused(415, "POST", "pages/", raw="key=p", content_type="application/x-www-form-urlencoded")
    api.refused(415, "POST", "pages/p/import/", {})
    api.refused(400, "POST", "pages/p/import/", raw="x", content_type="multipart/form-data")
    Api().refused(401, "GET", "nothing/")
    monkeypatch.setattr(LIMITS, "upload_bytes", 10)
    assert api.refused(413, "POST", "pages/", {"key": "long enough"})["code"] == "too_large"


@pytest.mark.parametrize(("cause", "status"), [(OperationalError("secret"), 503), (KeyError("secret"), 500)])
def test_a_failure_of_the_server_keeps_the_shape_and_its_cause_to_itself(api, monkeypatch, cause, status):
    def fail(*args, **kwargs):
        raise cause

    monkeypatch.setattr("contexts.services.pages.get_page", fail)
    api.client.raise_request_exception = False
    assert "secret" not in api.refused(status, "GET", "pages/p/")["message"]
