"""Pages that start from a template, and pages that expire."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.urls import reverse

from contexts.access import PYTHON, Actor
from contexts.core.errors import BadInput, Forbidden
from contexts.models import Page, Proposal
from contexts.services.pages import clone_page, get_page, merge_into_page, restore_page, update_page
from pipelines import tasks
from pipelines.models import Run
from pipelines.runs import start_run, wait_for_run
from pipelines.upkeep import expiry
from tests.runs.conftest import MEANWHILE, at_once, define, save
from tests.support.pipelines import run, store_page, store_pipeline, values

pytestmark = pytest.mark.usefixtures("database")

PLAYER = "player:{{ vars.player }}"
SPEND = {"use": "increment", "key": "gold", "by": -1}


@pytest.fixture
def template():
    return store_page("start", {"gold": "100", "mood": "calm"}, recall="all", expire_after_days=7, is_template=True)


def game(*actions, **fields):
    steps = [{"model": "preview", "page_keys": [PLAYER], "hooks": {"transform": list(actions)}}]
    return define("turn", page=PLAYER, steps=steps, page_templates={PLAYER: "start"}, **fields)


def test_a_first_run_sees_the_template_and_its_page_is_a_clone_with_its_changes(template):
    game(SPEND, save("mood", "wary"), conversation=PLAYER)
    first = run("turn", "Hello", player="ada")
    assert "calm" in first.output
    assert {write.status for write in first.writes} == {"applied"}
    run("turn", "Again", player="ada")
    assert (values("player:ada"), values("start")) == ({"gold": "98", "mood": "wary"}, {"gold": "100", "mood": "calm"})
    page = get_page("player:ada", actor=PYTHON)
    assert (page.settings.expire_after_days, page.settings.is_template, page.turn_count) == (7, False, 4)


def test_a_failed_first_run_makes_no_page(template):
    game(SPEND, {"use": "require", "that": "false"})
    assert run("turn", player="ada").status == "failed"
    assert Page.objects.get() == template


def test_first_runs_that_overlap_clone_once_and_all_count(template, serve):
    game(SPEND, take_turns=False)
    runs = [start_run("turn", "", {"player": "ada"}) for _ in range(12)]
    serve()
    assert {wait_for_run(one, 30).status for one in runs} == {"succeeded"}
    assert values("player:ada")["gold"] == "88"


def test_a_clone_made_meanwhile_is_no_conflict_but_an_edit_to_it_is(template, meanwhile):
    game(MEANWHILE, save("mood", "wary"))
    meanwhile(lambda: clone_page("start", "player:ada", actor=PYTHON))
    run("turn", player="ada")
    meanwhile(lambda: clone_page("start", "player:bo", actor=PYTHON))
    meanwhile(lambda: merge_into_page("player:bo", [{"key": "mood", "value": "curated"}], actor=PYTHON))
    run("turn", player="bo")
    assert (values("player:ada")["mood"], values("player:bo")["mood"], Proposal.objects.count()) == (
        "wary",
        "curated",
        1,
    )


def test_of_several_clones_over_rest_one_wins(template, api):
    clones = at_once(*[lambda: api.call("POST", "pages/start/clone/", {"key": "player:ada"}).status_code] * 4)
    assert sorted(clones) == [201, 409, 409, 409]


def test_a_called_pipelines_template_applies_and_follows_a_rename(template):
    game(SPEND)
    store_pipeline({"name": "outer", "steps": [{"kind": "pipeline", "pipeline": "turn"}]})
    update_page("start", {"key": "beginning"}, actor=PYTHON)
    run("outer", player="ada")
    assert values("player:ada")["gold"] == "99"


def test_a_template_must_exist_be_allowed_and_be_known_at_the_start():
    game(SPEND)
    assert "clone of 'start', and there is no such page" in run("turn", player="ada").error
    with pytest.raises(Forbidden):
        start_run("turn", "", {"player": "ada"}, actor=Actor("key", "app", ("player:",)))
    with pytest.raises(BadInput, match=r"page_templates.*before the first step"):
        define("late", page_templates={"a": "{{ output }}"})


def days_pass(days):
    ago = timedelta(days=days)
    Page.objects.update(updated_at=F("updated_at") - ago, used_at=F("used_at") - ago)
    Run.objects.update(created_at=F("created_at") - ago, finished_at=F("finished_at") - ago)
    tasks.prune()
    return set(Page.objects.live().values_list("key", flat=True))


def test_idle_pages_go_to_the_bin_but_not_templates_or_pages_in_use(template, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH", 2)
    store_page("world")
    store_pipeline({"name": "look", "steps": [{"page_keys": [PLAYER]}]})
    for name in ("idle", "read", "written", "awaited", "gone"):
        clone_page("start", f"player:{name}", actor=PYTHON)
    assert len(days_pass(6)) == 7
    run("look", player="read")
    merge_into_page("player:written", [{"key": "gold", "value": "1"}], actor=PYTHON)
    start_run("look", "", {"player": "awaited"})
    assert days_pass(2) == {"start", "world", "player:read", "player:written", "player:awaited"}
    assert days_pass(6) == {"start", "world", "player:awaited"}
    idle = Page.objects.get(key="player:idle")
    assert idle.revisions.latest("version").note == "idle for 7 days"
    restore_page(idle.pk, actor=PYTHON)
    assert "player:idle" in days_pass(1)


def test_a_read_still_counts_once_its_run_has_been_pruned():
    store_page("notes", expire_after_days=90)
    store_pipeline({"name": "look", "steps": [{"page_keys": ["notes"]}]})
    days_pass(40)
    run("look")
    assert days_pass(35) == {"notes"}
    assert not Run.objects.exists()
    assert days_pass(35) == {"notes"}
    assert days_pass(35) == set()


def test_a_write_that_comes_just_before_the_lock_saves_the_page(monkeypatch):
    store_page("notes", expire_after_days=1)
    lock_pages = expiry.lock_pages

    def overtaken(*arguments):
        at_once(lambda: merge_into_page("notes", [{"key": "new"}], actor=PYTHON))
        return lock_pages(*arguments)

    monkeypatch.setattr(expiry, "lock_pages", overtaken)
    assert days_pass(2) == {"notes"}


def test_pages_that_a_run_makes_expire_and_those_that_it_finds_do_not():
    store_page("chat:old")
    store_pipeline(
        {"name": "chat", "conversation": "chat:{{ vars.n }}", "new_pages_expire_after_days": 1, "steps": [{}]}
    )
    for name in ("old", "new"):
        run("chat", "Hello", n=name)
    assert days_pass(2) == {"chat:old"}


def test_expiry_is_set_over_rest_and_cleared_in_the_admin(api, admin_client):
    api.post("pages/", {"key": "notes", "expire_after_days": 0.5})
    assert api.refused(400, "PATCH", "pages/notes/", {"expire_after_days": 0})["field"] == "expire_after_days"
    screen = reverse("admin:contexts_page_settings", args=[Page.objects.get().pk])
    assert 'value="0.5"' in admin_client.get(screen).text
    admin_client.post(screen, {"key": "notes", "expire_after_days": "", "is_template": "on"})
    page = api.get("pages/notes/")
    assert (page["expire_after_days"], page["is_template"]) == (None, True)
