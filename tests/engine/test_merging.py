"""What a pipe passes on, and what a pipeline writes back."""

import tracemalloc

import pytest

from contexts.access import PYTHON
from contexts.bank import ContextBank, StorageMode
from contexts.core import ContextWindow
from contexts.core.errors import BadInput
from contexts.models import Proposal
from contexts.services.pages import delete_page
from contexts.services.proposals import accept_proposal
from pipelines.engine import Pipe, PipelineError, WriteConflict
from tests.support.engine import chain, echo, lore, pulling, put, saving, says, sharing, window
from tests.support.pipelines import elements, store_page, values

pytestmark = pytest.mark.django_db

AFTER = {
    "emplace": {"kept": "k", "old": "two", "new": "n"},
    "append": {"kept": "k", "old": "o one two", "new": "n"},
    "preserve": {"kept": "k", "old": "o", "gone": "g", "new": "n"},
    "immutable": {"kept": "k", "old": "o", "gone": "g"},
}


def edit(page):
    page.add_lore_book_entry("old", "one").add_lore_book_entry("old", "two").add_lore_book_entry("new", "n")
    del page.lore_book_keys["gone"]
    page.context_elements.remove("temp")
    page.context_elements.append("same")
    page.add_turn("user", "hello")


@pytest.mark.parametrize("mode", ["merge", "replace"])
@pytest.mark.parametrize("keys", [["a"], ["a", "b"]], ids=["window", "minibank"])
@pytest.mark.parametrize("scheme", AFTER)
def test_a_scheme_holds_for_later_pipes_and_for_stored_pages(scheme, keys, mode):
    for key in keys:
        put(key, "same", "temp", kept="k", old="o", gone="g")

    def edit_all(content):
        for page in content.workspace_context.context_map.values() or [content.context]:
            edit(page)

    editor = pulling(sharing(Pipe()), keys).set_merge_scheme(scheme).set_transformation_function(edit_all)
    result = chain(editor, sharing(Pipe()).set_merge_scheme(scheme)).use_global_context(keys, mode).execute()

    passed_on = list(result.workspace_context.context_map.values()) or [result.context]
    assert len(passed_on) == len(keys)
    for page in [*passed_on, *map(ContextBank.get_context_from_bank, keys)]:
        assert lore(page) == AFTER[scheme]
        assert page.context_elements == ["same", "same"]
        assert [turn.content for turn in page.converse_history] == ["hello"]


def test_the_named_switches_choose_their_schemes():
    assert Pipe().enable_append_lore_book_scheme().scheme == "append"
    assert Pipe().enable_preserve_lore_book_scheme().scheme == "preserve"
    assert Pipe().enable_immutable_lore_book().scheme == "immutable"
    with pytest.raises(BadInput, match="scheme: must be one of"):
        Pipe().set_merge_scheme("overwrite")


def test_context_given_to_a_pipe_passes_on_under_its_scheme():
    guarded = sharing(Pipe()).enable_immutable_lore_book().set_context_window(window("note", rule="bent"))

    assert chain(saving(rule="straight"), guarded).execute().context == window("note", rule="straight")


def test_each_change_is_written_under_the_scheme_that_it_was_made_with():
    put("a", log="one", name="Ann")

    chain(saving(log="two").enable_append_lore_book_scheme(), saving(name="Bo")).use_global_context("a").execute()

    assert values("a") == {"log": "one two", "name": "Bo"}


def test_saving_an_entry_keeps_the_curators_other_fields():
    store_page("a", {"x": {"value": "1", "pinned": True, "alias_keys": ["ex"]}})

    chain(saving(x="2")).use_global_context("a").execute()

    entry = ContextBank.get_context_from_bank("a").lore_book_keys["x"]
    assert (entry.value, entry.pinned, entry.alias_keys) == ("2", True, ())


def test_a_removal_before_the_call_shapes_only_that_prompt_and_an_addition_carries_over():
    put("a", "one", "two", "two", low="l", high="h")

    def trim(context, content):
        del context.lore_book_keys["low"]
        context.context_elements = list(dict.fromkeys(context.context_elements[-2:]))
        context.context_elements.append("added")
        return context

    first = pulling(sharing(echo("first")), "a").set_pre_validation_function(trim)
    result = chain(first, sharing(echo()).set_user_prompt("next")).use_global_context("a").execute("go")

    assert result.outputs["first"] == "high: h\n- two\n- added\n\ngo"
    assert "low: l" in result.text
    assert (values("a"), elements("a")) == ({"low": "l", "high": "h"}, ["one", "two", "two", "added"])


def test_a_page_dropped_from_the_minibank_before_the_call_is_only_left_out_of_that_prompt():
    put("a", x="1")
    put("b", y="2")

    def drop(bank, content):
        del bank.context_map["a"]

    first = pulling(sharing(echo("first")), "a, b").set_pre_validation_mini_bank_function(drop)
    result = chain(first).use_global_context("a, b", "replace").execute("go")

    assert (result.text, values("a")) == ("## b\ny: 2\n\ngo", {"x": "1"})


@pytest.mark.parametrize("stage", ["pre_validate", "transform"])
def test_a_hook_that_returns_another_window_removes_nothing(stage):
    put("a", "line", x="1")
    swapper = pulling(sharing(echo()), "a").add_hook(stage, lambda *arguments: window(y="2"))

    result = chain(swapper).use_global_context("a").execute("go")

    assert ("x: 1" in result.text) == (stage == "transform")
    assert (values("a"), elements("a")) == ({"x": "1", "y": "2"}, ["line"])


def test_a_lambda_that_edits_one_page_does_not_spill_it_into_another():
    put("world", secret="s")
    editor = pulling(sharing(Pipe()), "world, game").set_transformation_function(
        lambda content: content.workspace_context.context_map["world"].add_lore_book_entry("x", "1")
    )

    chain(editor).use_global_context("game").execute()

    assert values("game") == {}


def test_write_back_goes_to_the_default_page_one_page_or_many():
    chain(saving(x="0")).use_global_context().execute()
    chain(saving(x="1")).use_global_context("one").execute()
    chain(saving(page="a", x="2"), saving(x="3").set_page_key("b")).use_global_context("a, b").execute()

    assert [values(key)["x"] for key in ("default", "one", "a", "b")] == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("mode", "after"), [("merge", {"old": "o", "new": "n"}), ("replace", {"new": "n"})])
def test_only_replace_erases_what_the_run_did_not_pull(mode, after):
    put("a", old="o")

    chain(saving(new="n")).use_global_context("a", mode).execute()

    assert values("a") == after


def test_propose_holds_a_change_once():
    put("a", x="1")
    pipeline = chain(saving(x="2")).use_global_context("a", "propose")

    statuses = [write.status for _ in range(2) for write in pipeline.execute().writes]

    assert (statuses, values("a"), Proposal.objects.count()) == (["held", "unwritten"], {"x": "1"}, 1)


def test_an_accepted_proposal_leaves_what_merging_would_have():
    def wander(content):
        page = content.context.increment("n").save_lore("n", value="5")
        for place in ("inn", "road", "inn"):
            page.save_lore("at", value=place).append_lore("log", place).context_elements.append(place)

    put("a", n="5")
    chain(sharing(Pipe()).set_transformation_function(wander)).use_global_context("a", "propose").execute()

    accept_proposal(Proposal.objects.get().pk, actor=PYTHON)

    assert (values("a"), elements("a")) == ({"n": "5", "at": "inn", "log": "inn road inn"}, ["inn", "road", "inn"])


def test_a_write_that_preserve_leaves_out_is_not_reported_as_applied():
    put("a", x="1")

    result = chain(saving(x="2", y="2").set_merge_scheme("preserve")).use_global_context("a").execute()

    assert [(write.key, write.status) for write in result.writes] == [("x", "unwritten"), ("y", "applied")]


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_a_locked_entry_is_never_changed(mode):
    store_page("a", {"law": {"value": "fixed", "locked": True}})

    result = chain(saving(law="bent", free="f")).use_global_context("a", mode).execute()

    assert values("a") == {"law": "fixed", "free": "f"}
    assert {(write.key, write.status) for write in result.writes} == {("law", "refused"), ("free", "applied")}


def overtaken(step, meddle, **options):
    meddler = Pipe().set_transformation_function(lambda content: meddle() and None)
    return chain(pulling(step, "a"), meddler).use_global_context("a", **options)


def test_a_conflict_fails_by_default_and_its_error_carries_the_result():
    put("a", x="1")

    with pytest.raises(WriteConflict, match="changed after the run read it") as raised:
        overtaken(saving("line", x="mine"), lambda: put("a", x="theirs")).execute("paid for")

    assert raised.value.result.text == "paid for"
    assert (values("a"), elements("a")) == ({"x": "theirs"}, [])


def test_a_conflict_can_hold_the_runs_lore_as_one_proposal():
    put("a", x="1")

    overtaken(saving("line", x="mine", y="2"), lambda: put("a", x="theirs"), on_conflict="propose").execute()

    assert (values("a"), elements("a"), Proposal.objects.count()) == ({"x": "theirs"}, ["line"], 1)


def test_appends_never_conflict_but_a_deleted_page_does():
    put("a", x="1")
    appender = saving(x="mine").enable_append_lore_book_scheme()

    overtaken(appender, lambda: put("a", x="theirs")).execute()
    assert values("a") == {"x": "theirs mine"}
    with pytest.raises(WriteConflict, match="was deleted after"):
        overtaken(appender, lambda: delete_page("a", actor=PYTHON)).execute()


def test_all_pages_are_written_or_none():
    put("b", count="many")
    counter = sharing(Pipe()).set_transformation_function(lambda content: content.page("b").increment("count"))

    with pytest.raises(PipelineError, match="cannot add 1"):
        chain(saving(page="a", x="1"), counter).use_global_context("a, b").execute()

    assert not ContextBank.exists("a")


@pytest.mark.parametrize("mode", ["merge", "replace", "propose"])
@pytest.mark.parametrize("written", ["chat", "other"])
def test_the_conversation_gets_both_turns_in_every_mode(mode, written):
    pipeline = chain(says("a1", "a2"), saving(x="1")).set_conversation("chat").use_global_context(written, mode)

    pipeline.execute("q1")
    second = pipeline.execute("q2")

    assert [message.content for message in second.steps[0].trace.request.messages] == ["q1", "a1", "q2"]
    turns = ContextBank.get_context_from_bank("chat").converse_history
    assert [turn.content for turn in turns] == ["q1", "a1", "q2", "a2"]


def test_a_step_allocates_no_more_on_a_large_page_than_on_a_small_one():
    def allocated(size):
        page = ContextWindow()
        for number in range(size):
            page.add_lore_book_entry(f"topic{number}x", "Some words about it.")
        ContextBank.emplace(key := f"page{size}", page.configure(recall="triggered"), StorageMode.MEMORY_ONLY)
        step = pulling(sharing(echo()), key).set_transformation_function(
            lambda content: content.context.append_lore("log", "more")
        )
        pipeline = chain(step).use_global_context(key)
        for _ in range(2):
            pipeline.execute("topic7x")
        tracemalloc.start()
        try:
            assert "topic7x: Some" in pipeline.execute("topic7x").text
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert allocated(20_000) < 2 * allocated(100)
