import pytest

from contexts.bank import ContextBank
from contexts.models import Revision
from tests.support.pipelines import run, store_page, store_pipeline, values

pytestmark = pytest.mark.django_db(transaction=True)

GAME_TURN = """
name: game-turn
vars: {tone: {default: grim}}
conversation: "game:{{ vars.game }}"
write_back: {pages: ["game:{{ vars.game }}"], mode: merge, on_conflict: propose}
output: "{{ steps.narrate.output }}"
steps:
  - name: narrate
    model: preview
    system_prompt: You are the {{ vars.tone }} narrator.
    page_keys: [world, "game:{{ vars.game }}"]
    inject_context: Use this lore.
    context_budget: 2000
    hooks:
      transform:
        - {use: save_lore, page: "game:{{ vars.game }}", key: lastTurn, value: "asked {{ input }}", weight: 7}
        - {use: increment, page: "game:{{ vars.game }}", key: turns}
"""


@pytest.fixture(autouse=True)
def game():
    store_page("world", {"harbour": {"value": "Ilse guards it.", "alias_keys": ["docks"]}, "mill": "It burned."})
    store_pipeline(GAME_TURN)


def test_a_run_is_sent_only_the_lore_that_its_input_triggers():
    first = run("game-turn", "Who guards the docks?", game="1")

    assert (first.status, first.error) == ("succeeded", "")
    assert first.output == (
        "You are the grim narrator.\n\nUse this lore.\n\n## world\nharbour: Ilse guards it.\n\nWho guards the docks?"
    )
    (step,) = first.records
    assert step.prompt == first.output
    assert [(sent.key, sent.reason) for sent in step.trace.context.entries] == [("harbour", "matched alias “docks”")]
    assert [(page.key, page.missing) for page in step.trace.pages] == [("world", False), ("game:1", True)]


def test_the_next_run_remembers():
    run("game-turn", "Who guards the docks?", game="1")
    second = run("game-turn", "And then?", game="1")

    request = second.records[0].trace.request
    assert "lastTurn: asked Who guards the docks?" in request.system
    assert [message.role for message in request.messages] == ["user", "assistant", "user"]
    assert values("game:1") == {"lastTurn": "asked And then?", "turns": "2"}
    assert len(ContextBank.get_context_from_bank("game:1").converse_history) == 4
    assert "lastTurn" not in run("game-turn", "Hello", game="2").output


def test_a_run_records_who_started_it_what_it_touched_and_authors_its_revision():
    done = run("game-turn", "Hello", game="1")

    assert done.started_by == "python"
    assert dict(done.pages.values_list("key", "written")) == {"world": False, "game:1": True}
    revision = Revision.objects.get(page__key="game:1")
    assert (revision.author, revision.note) == (f"run {done.pk}", "narrate, conversation")
