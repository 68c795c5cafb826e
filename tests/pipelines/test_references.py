import pytest

from contexts.access import PYTHON, Actor
from contexts.core.errors import Conflict
from contexts.models import Page
from contexts.services.pages import update_page
from pipelines.definitions.files import load_yaml
from pipelines.hooks import registry
from pipelines.models import StoredPipeline
from tests.support.pipelines import run, store_page, store_pipeline, values

pytestmark = pytest.mark.django_db(transaction=True)

# PAGE marks each place that names the page. Every other "world" must stay.
EVERYWHERE = """
name: world
description: world
conversation: PAGE
write_back: {pages: [PAGE, world2]}
output: '{{ lore("world", "PAGE") }} {{ lore("world") }} {{ lore(vars.k, default="world", page="PAGE") }}'
steps:
  - name: world
    page_keys: [PAGE, "world{{ vars.n }}"]
    meta_page_keys: [world]
    system_prompt: 'The world, or turns("world"). {{ turns("PAGE") }} {{ elements(page="PAGE") }}'
    mini_bank: {PAGE: {context_elements: [world]}}
    validator_pipe: {page_keys: [PAGE]}
    hooks:
      transform:
        - {use: save_lore, page: PAGE, key: world, value: world, when: 'lore("a", page="PAGE")'}
        - {use: set_metadata, page: world, key: a, value: b}
  - kind: splitter
    branches: [{name: world, steps: [{hooks: {pre_init: [{use: pull_page, page: PAGE}]}}]}]
"""


def current(name):
    return StoredPipeline.objects.get(name=name).current


def test_every_literal_mention_follows_in_a_new_version_and_nothing_else_changes():
    store_page("world")
    store_pipeline(load_yaml(EVERYWHERE.replace("PAGE", "world")))
    store_pipeline({"name": "other", "steps": [{"page_keys": "worlds, rules"}]})
    update_page("world", {"key": "realm"}, actor=Actor("key", "app", pipelines=("other",)))
    assert current("world").definition == load_yaml(EVERYWHERE.replace("PAGE", "realm"))
    assert (current("world").number, current("world").author) == (2, "key app")
    assert current("other").number == 1


@pytest.mark.parametrize("old", ["world", "default"])
@pytest.mark.parametrize("new", ["realm", "north, south", '{{ "odd" }} {% it\'s %}'])
def test_runs_read_and_write_the_page_under_any_new_key(old, new):
    store_page(old, {"harbour": "Ilse guards it."})
    keys = [] if old == "default" else old
    step = {"model": "preview", "page_keys": keys, "pull_global_context": True}
    step["hooks"] = {"transform": [{"use": "increment", "key": "visits"}]}
    store_pipeline({"name": "ask", "write_back": {"pages": keys}, "steps": [step]})
    update_page(old, {"key": new}, actor=PYTHON)
    assert "Ilse guards it." in run("ask", "The harbour?").output
    assert values(new)["visits"] == "1"
    assert Page.objects.get().key == new


def test_a_rename_that_a_pipeline_cannot_follow_is_refused(monkeypatch):
    store_page("world")
    store_pipeline({"name": "ask", "steps": [{"page_keys": "world", "hooks": {"transform": [{"use": "stop"}]}}]})
    monkeypatch.delitem(registry, "stop")
    with pytest.raises(Conflict, match="'ask' names this page"):
        update_page("world", {"key": "realm"}, actor=PYTHON)
    assert Page.objects.get().key == "world"


def test_a_page_is_followed_in_every_template_but_not_in_plain_data():
    definition = """
    name: caller
    vars: {quoted: {default: '{{ lore("a", "world") }}'}}
    steps:
      - {kind: pipeline, pipeline: callee, vars: {topic: '{{ lore("a", "PAGE") }}'}}
      - {page_keys: ['room:{{ lore("room", "PAGE") }}']}
      - kind: pump_station
        metadata: {quoted: '{{ lore("a", "world") }}'}
        dispatch: {model: preview}
        paths: [{name: rest, description: Rests., function: {use: stop}}]
    """
    store_page("world")
    store_pipeline({"name": "callee", "steps": [{"model": "preview"}]})
    store_pipeline(load_yaml(definition.replace("PAGE", "world")))
    update_page("world", {"key": "realm"}, actor=PYTHON)
    assert current("caller").definition == load_yaml(definition.replace("PAGE", "realm"))
