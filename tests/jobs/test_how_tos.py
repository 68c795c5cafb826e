"""Each how-to's commands, run as one shell script against `./run`. A `text` block holds parts of what they print."""

import json
import re
import subprocess

import pytest
from jsonschema import Draft7Validator
from yaml import safe_load

from tests.jobs.receiver import SECRET, Receiver
from tests.support.fake_models import FakeOpenAI
from tests.support.stack import ROOT, Stack, wait_for

STEP = re.compile(r"```sh\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)
NEXT_STEP = "-- next step --"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Stack(
        tmp_path_factory.mktemp("jobs"), {"TPIPE_SECRET_OUR_APP": SECRET, "TPIPE_WEBHOOK_SECONDS": "3"}
    ) as stack:
        (stack.folder / "examples").symlink_to(ROOT / "examples")
        (stack.folder / "run").write_text(f'#!/bin/sh\nexec "{ROOT}/run" "$@"\n')
        (stack.folder / "run").chmod(0o755)
        yield stack.up()


def follow(site, how_to, **variables):
    steps = STEP.findall((ROOT / "docs" / f"how-to-{how_to}.md").read_text())
    script = f"echo '{NEXT_STEP}'\n".join(commands for commands, _ in steps)
    environment = site.env | {"TPIPE_URL": site.url, "TPIPE_KEY": site.api_key, "MODEL_ID": "any", **variables}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=site.folder, env=environment, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    for (_, promised), printed in zip(steps, done.stdout.split(NEXT_STEP), strict=True):
        for part in promised.splitlines():
            assert part in printed


def test_the_support_desk(site):
    def answer(call):
        found = re.search(r"Refunds reach.*?\.", call.text)
        return found[0] if found and "refund" in call.messages[-1][1][-40:] else "UNKNOWN"

    with FakeOpenAI(answer) as model:
        follow(site, "support-desk", MODEL_URL=model.url)
    assert [proposal["status"] for proposal in site.api("GET", "proposals/").json["results"]] == ["accepted"]
    assert site.api("GET", "pages/customer:c-1042/").status == 404
    runs = [site.api("GET", f"runs/{run['id']}/").json for run in site.api("GET", "runs/").json["results"]]
    assert "passed your question" in json.dumps(runs)
    assert not re.search("Quillon|c-1042|refunded", json.dumps(runs))


def test_the_game(site):
    summarised, during = [], []

    def answer(call):
        if "Summarise" not in call.system:
            return "It is so."
        summarised.append(call.text)
        move = {"input": "I go to sleep.", "vars": {"player": "p1", "health": 3}}
        if len(summarised) == 1:
            during.append(site.api("POST", "pipelines/play/runs/?wait=30", move).json)
        return "They bought a sword."

    def summarise():
        wait_for(lambda: not site.sql("SELECT 1 FROM pipelines_run WHERE finished_at IS NULL"))
        return sum(site.api("POST", "schedules/nightly-summaries/run/").json["runs"].values())

    with FakeOpenAI(answer) as model:
        follow(site, "game", MODEL_URL=model.url)
        assert json.loads(during[0]["output"]) == {"story": "It is so.", "gold": 70, "health": 20}
        assert ["sword" in summarised[0], "marsh" in summarised[0], "sleep" in summarised[0]] == [True, False, False]
        assert site.api("GET", "pages/player:p1/turns/").json["results"][0]["content"] == "I go to sleep."
        # Only p1 has changed since its summary, and a summary's own writes are no change.
        assert [summarise(), summarise()] == [1, 0]

    site.sql("UPDATE contexts_page SET updated_at = now() - interval '91 days' WHERE key ~ 'player'")
    site.sql("UPDATE pipelines_run SET finished_at = now() - interval '91 days' WHERE vars_json ~ 'p2'")
    site.python("from pipelines.tasks import prune; prune.delay()")
    assert wait_for(lambda: site.api("GET", "bin/").json["results"])[0]["key"] == "player:p2"
    assert [site.api("GET", f"pages/{key}/").status for key in ("player:p1", "new-player")] == [200, 200]


def test_the_team(site):
    with Receiver() as app:
        follow(site, "team", WEBHOOK_URL=app.url)
        failed, announced = sorted(app.messages, key=lambda message: message["type"])
        assert "no changes to describe" in failed["data"]["error"]
        assert announced["data"]["pipeline"] == "announce"
        assert re.search("Version 2.1: .*dark mode", announced["data"]["output"], re.DOTALL)
        schema = Draft7Validator(json.loads((site.folder / "tpipe.schema.json").read_text()))
        for file in (site.folder / "everything.yaml", *(site.folder / "definitions").iterdir()):
            schema.validate(safe_load(file.read_text()))

        # A worker that dies in mid-request leaves the message to its successor.
        app.requests.clear()
        app.answers.append("drip")
        site.api("POST", "pipelines/announce/runs/", {"input": "Again"})
        wait_for(lambda: app.requests, "the first attempt")
        site.kill(site.pid("worker"))
        wait_for(lambda: len(app.requests) == 2, "the second attempt")
        assert (app.ids[0], app.messages[0]) == (app.ids[1], app.messages[1])
