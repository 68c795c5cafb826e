"""The manual's production set-up: nginx, two web servers, two workers, Redis and a Postgres that demands TLS."""

import http.client
import json
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.faults.ledger import LedgerSite
from tests.support.fake_models import FakeOpenAI, Fault
from tests.support.services import external_postgres, make_certificate, need, nginx, redis_server
from tests.support.stack import MANAGE, PATIENCE_SECONDS, ROOT, free_port, wait_for

MANUAL = (ROOT / "docs/deployment.md").read_text()
PRODUCTION = dict(pair.split("=") for pair in re.search(r"^export (.*)", MANUAL, re.MULTILINE)[1].split())
HOST = PRODUCTION["TPIPE_ALLOWED_HOSTS"]
CHAT = "name: chat\nsteps: [{name: answer, model: fake}]"


class ProxiedSite(LedgerSite):
    def connect(self):
        """To nginx on loopback, as a client of the documented host name."""
        plain = socket.create_connection(("127.0.0.1", self.tls_port), PATIENCE_SECONDS)
        connection = http.client.HTTPConnection(HOST)
        connection.sock = self.trust.wrap_socket(plain, server_hostname=HOST)
        return connection

    def documented_nginx(self):
        self.tls_port, self.second_port = free_port(), free_port()
        self.trust = ssl.create_default_context(cafile=make_certificate(self.folder, HOST)[1])
        local = {
            "443": f"127.0.0.1:{self.tls_port}",
            "8000": str(self.port),
            "8001": str(self.second_port),
            "/etc/ssl/tpipe": str(self.folder),
        }
        config = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1]
        return nginx(self.folder, re.sub("|".join(local), lambda found: local[found[0]], config))

    def upstreams(self):
        return set(re.findall(r":(\d+)$", (self.folder / "upstreams.log").read_text(), re.MULTILINE))

    def metric(self, name, **labels):
        response = self.request("GET", "/metrics", headers={"Authorization": f"Bearer {self.api_key}"})
        samples = (s for family in text_string_to_metric_families(response.body.decode()) for s in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture(scope="module")
def model():
    with FakeOpenAI("Captain Ilse guards it.") as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    need("nginx")
    folder = tmp_path_factory.mktemp("production")
    with external_postgres(folder) as database, redis_server(folder) as broker:
        services = {"DATABASE_URL": database, "CELERY_BROKER_URL": broker}
        tuning = {"TPIPE_WORKER_SLOTS": "2", "TPIPE_LOG_LEVEL": "INFO"}
        with ProxiedSite(folder, PRODUCTION | services | tuning) as site, site.documented_nginx():
            site.webs = [site.spawn(*MANAGE, "up", "--only=web", f"--port={p}") for p in (site.port, site.second_port)]
            wait_for(lambda: site.logs.count("Ready: ") == 2, "both web servers")
            site.spawn(*MANAGE, "up", "--only=beat")
            site.start_worker()
            site.start_worker()
            wait_for(lambda: all(map(site.is_serving, site.workers)), "both workers")
            site.open_books(model.url)
            site.must("POST", "pipelines/", yaml.safe_load(CHAT))
            yield site


def test_the_documented_settings_pass_the_deployment_check(stack):
    assert "no issues" in stack.manage("check", "--deploy", "--fail-level=WARNING", env=PRODUCTION).stdout
    assert not stack.cluster.data.exists()


def test_both_web_servers_and_both_workers_share_the_runs_and_the_metrics_add_up(site, model):
    tokens, hold = [f"t{number}" for number in range(8)], Fault.hold()
    model.script(*[hold] * 4)
    with ThreadPoolExecutor(4) as clients:
        runs = list(clients.map(site.start, tokens))
    wait_for(lambda: model.in_flight == 4, "every slot of both workers to be in use")
    assert [site.metric(f"tpipe_{name}") for name in ("workers", "runs_running", "runs_queued")] == [2, 4, 4]
    assert site.metric("tpipe_queue_age_seconds", priority="live") > 0
    hold.release()

    ended = site.succeed(runs)

    assert [fault for token in tokens for fault in site.discrepancies(token, [token])] == []
    assert site.upstreams() == {str(site.port), str(site.second_port)}
    wait_for(lambda: site.metric("tpipe_runs_total", pipeline="ledger", status="succeeded") == 8, "the totals")
    assert site.metric("tpipe_step_seconds_count", pipeline="ledger") == 16
    assert site.metric("tpipe_tokens_total", kind="output") == sum(run["usage"]["output_tokens"] for run in ended)
    assert ended[0]["url"].startswith(f"https://{HOST}/api/v1/runs/")
    lines = [json.loads(line) for line in site.logs.splitlines() if line.startswith("{")]
    assert {line["run_id"] for line in lines if line["message"] == "The run succeeded"} == set(runs)


def test_a_stream_reaches_the_client_while_the_model_is_still_answering(site, model):
    model.script(hold := Fault.hold(midway=True))
    request = {"model": "chat", "stream": True, "messages": [{"role": "user", "content": "Who guards it?"}]}
    headers = {"Authorization": f"Bearer {site.api_key}", "Content-Type": "application/json"}
    with closing(site.connect()) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(request), headers)
        stream = connection.getresponse()
        assert any(b"Captain" in line for line in stream)
        assert model.in_flight == 1
        hold.release()
        assert stream.read().endswith(b"data: [DONE]\n\n")


def test_a_login_and_a_large_body_pass_the_proxy(site):
    form = site.request("GET", "/admin/login/")
    token = re.search(r"csrftoken=(\w+)", form.headers["Set-Cookie"])[1]
    headers = {"Cookie": f"csrftoken={token}", "Origin": f"https://{HOST}"}
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    fields = f"username=admin&password={site.admin_password}&csrfmiddlewaretoken={token}"

    login = site.request("POST", "/admin/login/", fields, headers)

    assert login.status == 302
    assert all("Secure" in cookie for cookie in login.headers.get_all("Set-Cookie"))
    assert "max-age" in login.headers["Strict-Transport-Security"]
    entries = [{"key": str(number), "value": "x" * 900_000} for number in range(3)]
    assert site.must("POST", "pages/", {"key": "large", "entries": entries})["entry_count"] == 3


def test_a_worker_and_a_web_server_stop_in_mid_run_and_nothing_is_lost_or_repeated(site, model):
    model.requests.clear()
    tokens, hold = [f"d{number}" for number in range(4)], Fault.hold()
    model.script(*[hold] * 4)
    runs = [site.start(token) for token in tokens]
    wait_for(lambda: model.in_flight == 4, "both workers to be in a step")
    site.workers[0].terminate()
    site.webs[0].terminate()
    wait_for(lambda: "Warm shutdown" in site.logs)
    assert site.webs[0].wait(PATIENCE_SECONDS) == 0
    hold.release()

    assert site.workers[0].wait(PATIENCE_SECONDS) == 0
    site.succeed(runs)
    assert len(model.requests) == 8
    assert [fault for token in tokens for fault in site.discrepancies(token, [token])] == []
    wait_for(lambda: site.metric("tpipe_runs_resumed_total") == 2, "the two runs that were handed on")
    # The worker that left stored its counts first.
    wait_for(lambda: site.metric("tpipe_step_seconds_count", pipeline="ledger") % 8 == 0, "every step's count")
    assert site.metric("tpipe_workers") == 1
