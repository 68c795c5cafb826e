"""What only a real server, worker and browser can show."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.api.test_pages import AWKWARD
from tests.support.manual import INTERPRETERS, run_example
from tests.support.stack import Stack, wait_for


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("served"), {"TPIPE_LIMIT_UPLOAD_BYTES": "1000000"}) as stack:
        yield stack.up()


@pytest.mark.parametrize("language", INTERPRETERS)
def test_the_manuals_first_call_works(stack, language):
    assert "succeeded" in run_example(stack, "rest.md", "The first call", language)


def test_any_key_survives_the_web_server(stack):
    for key in AWKWARD:
        url = stack.api("POST", "pages/", {"key": key}).json["url"]
        assert stack.api("GET", urlsplit(url).path.removeprefix("/api/v1/")).json["key"] == key


def test_a_chunked_body_is_read_whole_and_limited(stack):
    def post(value):
        body = json.dumps({"key": "chunked", "description": value}).encode()
        headers = {"Authorization": f"Bearer {stack.api_key}", "Content-Type": "application/json"}
        return stack.request(
            "POST", "/api/v1/pages/", (body[at : at + 999] for at in range(0, len(body), 999)), headers
        )

    assert post("x" * 1_000_000).status == 413
    assert post("x" * 500_000).json["description"] == "x" * 500_000


def test_a_body_past_the_limit_is_refused_before_it_is_sent(stack):
    headers = {"Authorization": f"Bearer {stack.api_key}", "Content-Length": str(10**10)}
    assert stack.request("POST", "/api/v1/pages/", headers=headers).status == 413


def test_deep_nesting_does_not_bring_the_server_down(stack):
    headers = {"Authorization": f"Bearer {stack.api_key}", "Content-Type": "application/json"}
    assert stack.request("POST", "/api/v1/pages/", "[" * 900_000, headers).status == 400


def test_a_rate_limit_is_exact_under_concurrent_requests(stack):
    key = stack.manage("create_api_key", "slow", "--rate-limit", "10").stdout.strip()
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: stack.api("GET", "bin/", key=key).status, range(30)))
    assert sorted(statuses) == [200] * 10 + [429] * 20


def test_a_key_made_in_the_admin_works_in_the_interactive_docs(stack, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{stack.url}/admin/tpipe_site/apikey/add/")
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", stack.admin_password)
    page.keyboard.press("Enter")
    page.fill("[name=name]", "browser")
    page.click("[name=_save]")
    secret = page.inner_text("#secret")

    page.get_by_text("API reference").last.click()
    page.click("button.authorize")
    page.fill(".modal-ux input", secret)
    page.click(".modal-ux button.authorize")
    page.click(".modal-ux button.btn-done")
    page.click("#operations-definitions-getPipelines .opblock-summary-control")
    page.click("button.execute")

    assert '"ask"' in page.inner_text(".live-responses-table")
    assert [url for url in requested if not url.startswith((stack.url, "data:", "blob:"))] == []


def test_waiting_requests_leave_the_server_free_and_all_hear_of_the_end(tmp_path):
    with Stack(tmp_path) as stack, ThreadPoolExecutor(200) as pool:
        stack.start_parts(workers=0, beats=0)
        waits = [pool.submit(stack.api, "POST", "pipelines/ask/runs/?wait=60", {"input": "x"}) for _ in range(200)]

        def queued():
            return stack.api("GET", "runs/?limit=200").json["results"]

        wait_for(lambda: len(queued()) == 200, "every request to be waiting")
        assert not any(wait.done() for wait in waits)
        for run in queued():
            stack.api("POST", f"runs/{run['id']}/cancel/")
        assert {wait.result().json["status"] for wait in waits} == {"cancelled"}
