"""MetadataBank, and the metadata that pipes pull from it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.apps import apps

from contexts.core import MetadataBank
from pipelines.engine import Content, Pipe
from pipelines.hooks import hook
from tests.support.engine import chain, echo
from tests.support.pipelines import run, store_pipeline


def reading(pipe, seen):
    return pipe.set_transformation_function(lambda content: seen.append(dict(pipe.pipe_metadata)))


def test_pages_are_replaced_merged_listed_and_deleted():
    MetadataBank.set_meta("a", {"x": 1, "y": 1})
    MetadataBank.set_meta("a", {"x": 2, 3: None})
    MetadataBank.emplace("a", {"x": 3})
    MetadataBank.emplace("b", {})

    assert (MetadataBank.get_meta("a"), MetadataBank.get_meta("c")) == ({"x": 3, 3: None}, None)
    assert MetadataBank.debug_snapshot() == {"a": "{'x': 3, 3: None}", "b": "{}"}
    assert (MetadataBank.delete("a"), MetadataBank.delete("a"), MetadataBank.exists("a")) == (True, False, False)
    assert MetadataBank.keys() == ["b"]


def test_the_active_page_is_never_stale():
    MetadataBank.set_meta("a", {"x": 1})
    MetadataBank.swap_meta("a")
    MetadataBank.emplace("a", {"x": 2})

    assert MetadataBank.get_active_meta() == {"x": 2}
    MetadataBank.clear()
    MetadataBank.set_meta("a", {})
    assert MetadataBank.get_active_meta() is None


def test_writers_in_many_threads_lose_nothing():
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: MetadataBank.emplace("a", {number: number}), range(2000)))

    assert len(MetadataBank.get_meta("a")) == 2000


def test_pages_are_pulled_at_each_execution_and_the_last_one_wins():
    seen = []
    pipe = reading(Pipe().set_meta_page_keys("flow, absent,, global"), seen)
    pipe.pipe_metadata["own"] = True
    MetadataBank.set_meta("flow", {"tool": "search", "step": 3})
    MetadataBank.set_meta("global", {"step": 1})

    pipe.execute()
    MetadataBank.delete("global")
    MetadataBank.set_meta("flow", {"step": 4})
    pipe.execute()

    assert seen == [{"own": True, "tool": "search", "step": 1}, {"own": True, "step": 4}]
    assert pipe.has_meta_page_keys()
    assert pipe.pull_meta_page_keys_into_pipe_metadata().pipe_metadata == {"own": True, "step": 4}


def test_a_pipe_reads_what_an_earlier_one_put_in_the_bank():
    seen, lock = [], threading.Lock()
    manager = Pipe().set_transformation_function(lambda content: MetadataBank.emplace("work", {"lock": lock}))

    chain(manager, reading(Pipe().set_meta_page_keys("work"), seen)).execute()

    assert seen[0]["lock"] is lock


def test_only_what_hooks_set_is_passed_on_and_the_bank_is_not_changed():
    MetadataBank.set_meta("m", {"list": [1]})
    seen = []

    def edit(content):
        first.pull_meta_page_keys_into_pipe_metadata()
        content.metadata["list"].append(2)
        content.metadata["mine"] = 1

    first = echo().set_meta_page_keys("m").set_transformation_function(edit)
    result = chain(first, reading(Pipe(), seen)).execute(Content("hi", metadata={"given": 0}))

    assert (result.text, seen) == ("hi", [{"given": 0, "mine": 1}])
    assert MetadataBank.get_meta("m") == {"list": [1]}


@pytest.mark.django_db(transaction=True)
def test_a_value_reaches_a_prompt_trace_or_row_only_if_a_template_asks_for_it():
    @hook("peek")
    def peek(content):
        assert content.metadata["token"] == {"inner": "hush-hush"}

    MetadataBank.set_meta("tenant:7", {"token": {"inner": "hush-hush"}, "tier": "gold"})
    store_pipeline("""
        name: p
        conversation: chat
        write_back: {pages: [notes]}
        steps:
          - model: preview
            meta_page_keys: "tenant:{{ vars.id }}"
            system_prompt: "Tier {{ metadata.tier }}"
            validator_pipe: {model: preview, meta_page_keys: "tenant:7"}
            hooks:
              validate: [{use: peek}, {use: repeat, when: visit == 1}]
              transform: [{use: save_lore, key: said, value: "{{ output }}"}, {use: set_metadata, key: a, value: 1}]
    """)

    done = run("p", "hi", id=7)

    assert (done.error, done.output) == ("", "Tier gold\n\nhi")
    models = [model for app in ("contexts", "pipelines") for model in apps.get_app_config(app).get_models()]
    rows = str([list(model.objects.values()) for model in models])
    assert "gold" in rows
    assert "hush-hush" not in rows
