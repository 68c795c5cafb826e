"""Where a pipe's context comes from."""

import pytest

from contexts.access import PYTHON
from contexts.bank import ContextBank
from contexts.core import MiniBank
from contexts.services.minibanks import create_minibank
from pipelines.engine import Content, Pipe, PipelineError
from tests.support.engine import chain, echo, lore, pulling, put, saving, says, sharing, window
from tests.support.pipelines import store_page, values

pytestmark = pytest.mark.django_db


def seen_by(pipe, *before, text="hi"):
    seen = []
    pipe.set_transformation_function(lambda content: seen.append(content))
    chain(*before, pipe).execute(text)
    return seen[0]


def test_every_switch_starts_off():
    put("world", harbour="Ilse")
    quiet = Pipe().set_transformation_function(lambda content: content.context.save_lore("lost", value="x"))

    assert chain(saving(fact="1"), echo().set_page_key("world")).execute("hi").text == "hi"
    assert chain(quiet).execute().context.is_empty()
    assert chain(saving(fact="1"), sharing(echo()).auto_inject_context(None)).execute("hi").text == "hi"


def test_a_later_pipe_is_sent_what_an_earlier_one_found():
    reader = sharing(echo()).set_system_prompt("Write.").auto_inject_context("Use this.")

    assert chain(saving("done", fact="1"), reader).execute("go").text == "Write.\n\nUse this.\n\nfact: 1\n- done\n\ngo"


def test_no_key_means_the_default_page():
    put("default", a="1")

    assert echo().pull_global_context().execute("hi").text == "a: 1\n\nhi"


def test_one_key_gives_a_window_and_several_give_a_minibank():
    put("a", x="1")
    put("b", y="2")

    one, many = seen_by(pulling(Pipe(), "a")), seen_by(pulling(Pipe(), " a ,b,, absent"))

    assert (lore(one.context), one.workspace_context.is_empty()) == ({"x": "1"}, True)
    assert many.context.is_empty()
    pages = {key: lore(page) for key, page in many.workspace_context.context_map.items()}
    assert pages == {"a": {"x": "1"}, "b": {"y": "2"}, "absent": {}}


def test_a_list_of_keys_is_not_split():
    put("a, b", x="1")

    assert pulling(echo(), ["a, b"]).execute("hi").text == "x: 1\n\nhi"


def test_named_pages_are_present_even_when_not_pulled():
    put("a", x="1")

    pages = seen_by(Pipe().set_page_key("a, b")).workspace_context.context_map

    assert {key: lore(page) for key, page in pages.items()} == {"a": {}, "b": {}}


def test_a_stored_minibank_gives_its_pages_in_order():
    put("a", x="1")
    put("b", y="2")
    create_minibank("set", ["b", "a"], actor=PYTHON)

    assert echo().set_stored_mini_bank("set").execute("hi").text == "## b\ny: 2\n\n## a\nx: 1\n\nhi"
    with pytest.raises(PipelineError, match="no MiniBank 'other'"):
        echo().set_stored_mini_bank("other").execute()


def test_global_context_adds_to_pipeline_context_and_what_the_run_wrote_wins():
    put("world", weather="fair", tide="low")

    content = seen_by(pulling(sharing(Pipe()), "world"), saving(weather="storm", plan="sail"))

    assert lore(content.context) == {"weather": "storm", "tide": "low", "plan": "sail"}


def test_what_a_pipe_pulled_travels_on_but_is_not_copied_by_write_back():
    put("world", tide="low")
    pipeline = chain(pulling(saving(plan="sail"), "world"), sharing(echo())).use_global_context("notes")

    assert "tide: low" in pipeline.execute("go").text
    assert values("notes") == {"plan": "sail"}


@pytest.mark.parametrize(("first", "second"), [("a", "a, b"), ("a, b", "a"), ("a", "a"), ("a, b", "b, a")])
def test_a_page_that_two_pipes_pull_is_sent_once(first, second):
    put("a", "old line", x="1")
    writer = pulling(saving("new line", page="a", y="2"), first)

    prompt = chain(writer, pulling(sharing(echo()), second)).use_global_context("a").execute("go").text

    assert [prompt.count(line) for line in ("x: 1", "y: 2", "old line", "new line")] == [1, 1, 1, 1]


def test_each_page_keeps_its_recall_when_pulled_with_others():
    store_page("book", {"harbour": "Ilse", "mill": "burned"})
    put("notes", plan="sail")

    prompt = chain(pulling(sharing(Pipe()), "book"), pulling(sharing(echo()), "notes")).execute("harbour?").text

    assert prompt == "harbour: Ilse\nplan: sail\n\nharbour?"


def test_the_parent_pipe_wins_over_pipeline_and_global_context():
    put("world", a="stored", b="stored", c="stored")
    child = pulling(echo(), "world").pull_pipeline_context().set_read_from_parent_pipe_context(True)
    parent = says("said").set_context_window(window(a="parent")).set_transformation_pipe(child)

    prompt = chain(saving(a="run", b="run"), parent).execute().text

    assert sorted(prompt.split("\n")) == ["", "a: parent", "b: run", "c: stored", "said"]


def test_a_child_sees_its_parents_minibank_only_if_it_asks():
    put("a", x="1")

    def prompt(child):
        return pulling(says("said"), "a, b").set_transformation_pipe(child).execute().text

    assert prompt(echo()) == "said"
    assert prompt(echo().pull_parent_pipe_context()) == "## a\nx: 1\n\nsaid"


def test_a_pipeline_starts_from_copies_of_the_window_and_minibank_that_it_is_given():
    given, bank = window(state="start"), MiniBank({"player": window(hp="9")})
    pipeline = chain(saving(state="moved"), sharing(echo())).set_context_window(given).set_mini_bank(bank)
    given.add_lore_book_entry("late", "x")

    assert pipeline.execute("go").text == "state: moved\n\n## player\nhp: 9\n\ngo"
    assert lore(given)["state"] == "start"


def test_given_context_counts_as_changes():
    chain(Pipe()).set_context_window(window("line", a="1")).use_global_context("one").execute()
    chain(Pipe()).set_mini_bank(MiniBank({"x": window(b="2")})).use_global_context("x, y").execute()
    chain(sharing(Pipe()).set_context_window(window(c="3"))).use_global_context("one").execute()

    assert (values("one"), values("x")) == ({"a": "1", "c": "3"}, {"b": "2"})


def test_a_pipe_is_sent_the_context_that_it_is_given_even_if_the_run_has_another_value():
    own = sharing(echo()).set_context_window(window(tone="grim"))

    result = chain(saving(tone="light"), own).execute("go")

    assert (result.text, lore(result.context)) == ("tone: grim\n\ngo", {"tone": "grim"})


def test_a_pipe_run_alone_sees_the_context_of_its_content():
    assert echo().execute(Content("go", window(a="1"))).text == "a: 1\n\ngo"


def test_a_stored_page_merged_in_before_the_call_counts_as_pulled():
    put("rules", "be fair", dice="d20")
    merging = sharing(echo()).set_pre_validation_function(
        lambda context, content: context.merge(ContextBank.get_context_from_bank("rules"))
    )

    result = chain(merging, saving(own="1")).use_global_context("notes").execute("go")

    assert result.text == "dice: d20\n- be fair\n\ngo"
    assert lore(result.context) == {"dice": "d20", "own": "1"}
    assert ContextBank.get_context_from_bank("notes") == window(own="1")


def test_a_run_keeps_the_page_as_it_first_pulled_it():
    put("world", tide="low")
    meddler = pulling(Pipe(), "world").set_transformation_function(lambda content: put("world", tide="high"))

    assert chain(meddler, pulling(echo(), "world")).execute("go").text == "tide: low\n\ngo"


def test_the_trace_says_that_a_page_was_missing():
    (step,) = pulling(echo(), "nowhere").execute("go").steps

    assert [(page.key, page.missing) for page in step.trace.pages] == [("nowhere", True)]
