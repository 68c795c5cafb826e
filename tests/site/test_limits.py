"""Input past each limit is refused by a real web process whose memory is capped, and nothing is written."""

import json
import resource
from contextlib import closing
from dataclasses import asdict

import psutil
import pytest

from contexts.core.limits import MB, Limits
from tests.support.stack import MANAGE, Stack

LIMITS = Limits()
# Beyond what the process has when a test begins. Each refusal must fit in it.
HEADROOM = 200 * MB


def page_with(**entry):
    return "pages/", json.dumps({"key": "refused", "entries": [{"key": "k", "value": "v"} | entry]})


def too_many_entries():
    entries = [{"key": str(number), "value": ""} for number in range(LIMITS.entries_per_page + 1)]
    return "pages/", json.dumps({"key": "refused", "entries": entries})


PAST = {
    "key_characters": lambda: page_with(key="k" * 100_000),
    "value_bytes": lambda: page_with(value="é" * 5 * MB),
    "triggers_per_entry": lambda: page_with(alias_keys=[str(number) for number in range(500_000)]),
    "entries_per_page": too_many_entries,
    "pages_at_once": lambda: ("minibanks/", json.dumps({"name": "m", "pages": [str(n) for n in range(200_000)]})),
    "run_input_bytes": lambda: ("pipelines/ask/runs/", json.dumps({"input": "x" * 30 * MB})),
    "json_depth": lambda: ("pipelines/ask/runs/", '{"vars": {"visitor": ' + "[" * MB + "]" * MB + "}}"),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux, to cap another process")
    with Stack(tmp_path_factory.mktemp("limits")) as site:
        site.up("--only", "web", command=(*MANAGE, "up"))
        assert site.api("GET", "pages/").status == 200
        site.web = max(psutil.Process(site.pid("web")).children(), key=lambda child: child.memory_info().rss)
        yield site


@pytest.fixture(autouse=True)
def cap(site, monkeypatch):
    monkeypatch.setattr("tests.support.stack.PATIENCE_SECONDS", 15)
    site.web.rlimit(resource.RLIMIT_DATA, (site.web.memory_info().data + HEADROOM, resource.RLIM_INFINITY))


def headers_for(site):
    return {"Authorization": f"Bearer {site.api_key}", "Content-Type": "application/json"}


@pytest.mark.parametrize("limit", [name for name in asdict(LIMITS) if name != "upload_bytes"])
def test_input_far_past_a_limit_is_refused_within_the_cap(site, limit):
    path, body = PAST[limit]()

    response = site.request("POST", f"/api/v1/{path}", body.encode(), headers_for(site))

    assert response.status in (400, 413), response.body[:300]
    assert f"{getattr(LIMITS, limit):,}" in response.body.decode()
    assert len(response.body) < 1_000
    assert site.web.is_running()
    written = "SELECT key FROM contexts_page WHERE key = 'refused' UNION SELECT input FROM pipelines_run"
    assert site.sql(written) == []


@pytest.mark.parametrize("path", ["pages/", "pages/refused/import/"])
def test_a_body_past_the_limit_is_refused_before_it_is_sent(site, path):
    with closing(site.connect()) as connection:
        connection.request("POST", f"/api/v1/{path}", headers=headers_for(site) | {"Content-Length": str(10_000 * MB)})
        response = connection.getresponse()
        assert response.status == 413
        assert f"{LIMITS.upload_bytes:,}" in response.read().decode()


def test_a_body_of_millions_of_empty_objects_is_refused_unparsed(site):
    response = site.request("POST", "/api/v1/pages/", b'{"entries": [' + b"{}," * 8 * MB + b"{}]}", headers_for(site))

    assert (response.status, response.json["error"]["field"]) == (400, "body")
