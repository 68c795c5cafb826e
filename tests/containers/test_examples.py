import json
import re
from pathlib import Path

import pytest
from django.core.management import call_command

from pipelines.services.models import save_model
from tests.support.fake_models import FakeOpenAI
from tests.support.pipelines import run, store_pipeline

pytestmark = pytest.mark.django_db(transaction=True)

ROOT = Path(__file__).resolve().parents[2]


def example(name, text="", **variables):
    call_command("apply", str(ROOT / "examples" / name))
    finished = run(name, text, **variables)
    assert finished.status == "succeeded", finished.error
    return finished


def prompts(finished):
    return {step.path: step.record.prompt for step in finished.steps.all()}


def test_two_views_sends_both_branches_reviews_to_the_last_step():
    finished = example("two-views", "Build a tide mill.")
    assert "how hard this proposal is to build" in finished.output
    assert "what this proposal would cost" in finished.output
    assert "how hard" not in prompts(finished)["review/business/accountant"]


def test_ticket_desk_workers_read_the_page_that_their_manager_wrote():
    sent = prompts(example("ticket-desk", "The lamp flickers.", ticket="T-7"))
    assert sent["desk/researcher/step-1"].startswith("Research ticket T-7 (turn 1).")
    assert sent["desk/writer/step-1"].startswith("Answer ticket T-7 (turn 2).")


def test_tenant_station_gives_its_page_and_context_to_what_it_dispatches():
    output = example("tenant-station", "Where is my money?", tenant="gull-ltd", tier="gold").output
    assert output.startswith("You are answering gull-ltd.")
    assert "gull-ltd is on the gold tier." in output
    assert "within ten days" in output


def test_shared_notes_merges_pages_and_the_last_wins():
    assert json.loads(example("shared-notes", ticket="T-9").output) == {
        "tool": "search",
        "stage": "triage",
        "ticket": "T-9",
    }


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/containers.md").read_text(), re.DOTALL)


def test_the_manuals_definitions_run():
    def agreeable(call):
        fields = call.body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
        said = {name: field["enum"][0] for name, field in fields.items() if "enum" in field}
        return json.dumps(said | {"done": "Turn 1" in call.text})

    with FakeOpenAI(agreeable) as server:
        save_model({"name": "assistant", "provider": "openai", "model_id": "any", "base_url": server.url})
        runs = [run(store_pipeline(block).name, '["tides", "gulls"]') for block in blocks("yaml")]
    assert [(one.status, one.error) for one in runs] == [("succeeded", "")] * 5


def test_the_manuals_python_runs():
    assert blocks("python")
    for block in blocks("python"):
        exec(block, {})
