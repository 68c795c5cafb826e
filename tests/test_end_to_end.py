"""The main job on real parts: `./run`, a browser, REST, a Celery worker and a model."""

import re
import shutil
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from tests.support.fake_models import FakeBedrock, Fault
from tests.support.stack import Stack, free_port, wait_for

SECRET = "not-a-real-key-0123456789"
FACT = "The ferry is called the Marigold."
QUESTION = "What is the ferry called?"
GUIDE = {
    "name": "guide",
    "write_back": {"pages": ["notes:{{ vars.visitor }}"]},
    "conversation": "talk:{{ vars.talk }}",
    "steps": [
        {
            "name": "answer",
            "system_prompt": "Answer in one short sentence.",
            "page_keys": "river, notes:{{ vars.visitor }}",
            "temperature": 0,
            "max_tokens": 60,
            "accept_cut_off": True,
            "hooks": {
                "transform": [
                    {"use": "save_lore", "page": "notes:{{ vars.visitor }}", "key": "told", "value": "{{ output }}"}
                ]
            },
        }
    ],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("site"), env={"TPIPE_SECRET_TEST": SECRET}) as stack:
        yield stack.up()


@pytest.fixture(scope="module")
def lore(site, browser):
    """A curator writes it in the admin."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{site.url}/admin/contexts/page/add/")
        for name, text in ("username", "admin"), ("password", site.admin_password):
            page.fill(f"[name={name}]", text)
        page.keyboard.press("Enter")
        page.fill("[name=key]", "river")
        page.keyboard.press("Enter")
        page.wait_for_url("**/change/")
        add = page.url.replace("change/", "entry/add/")
        for key, value in ("ferry", FACT), ("mill", "The mill burned down."):
            page.goto(add)
            page.fill("[name=value]", value)
            page.fill("[name=key]", key)
            with page.expect_navigation():
                page.keyboard.press("Enter")
    assert site.api("GET", "pages/river/").json["entry_count"] == 2


@pytest.fixture
def real_model(site, shared):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, to install llama.cpp")
    url = f"http://127.0.0.1:{(port := free_port())}"
    server = site.spawn("bash", shared / "tools" / "local-model", str(port))

    def is_serving():
        assert server.poll() is None, site.logs
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return True

    wait_for(is_serving, "the model to be installed and loaded", timeout=600)
    yield f"{url}/v1"
    server.kill()


def use_model(site, **model):
    assert site.api("POST", "models/", model).status == 201
    definition = {**GUIDE, "name": model["name"], "steps": [{**GUIDE["steps"][0], "model": model["name"]}]}
    assert site.api("POST", "pipelines/", definition).status == 201

    def ask(text, visitor=model["name"], talk=model["name"]):
        body = {"input": text, "vars": {"visitor": visitor, "talk": talk}}
        return site.api("POST", f"pipelines/{model['name']}/runs/?wait=60", body).json

    return ask


def test_the_printed_curl_line_works_and_the_next_run_remembers(site):
    line = re.search(r"curl .*", site.logs)[0]
    first, second = (subprocess.check_output(line, shell=True, text=True) for _ in range(2))
    assert "Maren Voss" in first
    assert "last question: Who keeps" not in first
    assert "last question: Who keeps" in second


def test_a_real_model_answers_from_a_fact_that_is_only_in_the_lore(site, real_model, lore):
    ask = use_model(site, name="small", provider="openai", model_id="any", base_url=real_model)

    untriggered = ask("What is the boat called?", visitor="other", talk="other")
    first = ask(QUESTION)
    later = ask("What was I told?", talk="a new conversation")

    assert [run["status"] for run in (untriggered, first, later)] == ["succeeded"] * 3
    assert "Marigold" not in untriggered["output"]
    assert "Marigold" in first["output"]
    assert not first["usage"]["estimated"]
    assert site.api("GET", "pages/notes:small/entries/told/").json["value"] == later["output"]
    assert [entry["key"] for entry in later["steps"][0]["entries"]] == ["told"]
    assert first["output"] in later["steps"][0]["prompt"]


def test_bedrock_through_boto3(site, lore):
    with FakeBedrock(lambda request: "The Marigold." if FACT in request.text else "No idea.") as bedrock:
        ask = use_model(
            site,
            name="bedrock",
            provider="bedrock",
            model_id="amazon.nova-lite-v1:0",
            region="us-east-1",
            base_url=bedrock.url,
            api_key_env="TPIPE_SECRET_TEST",
        )
        first, second = ask(QUESTION), ask("")
        bedrock.script(Fault.error(403, f"The key {SECRET} may not call this model."))
        refused = ask("And the mill?")

    assert first["output"] == "The Marigold."
    assert [run["steps"][0]["prompt"] for run in (first, second, refused)] == [call.text for call in bedrock.requests]
    assert "burned" not in bedrock.requests[0].text
    assert "told: The Marigold." in bedrock.requests[1].system
    assert len(bedrock.requests[1].messages) == 3

    assert refused["status"] == "failed"
    assert "may not call this model" in refused["error"]
    assert site.api("GET", "pages/talk:bedrock/").json["version"] == 2
    assert SECRET not in str(refused) + site.logs
