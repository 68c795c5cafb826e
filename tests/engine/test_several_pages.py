"""Steps of one run that work on different pages."""

import pytest

from contexts.core.errors import BadInput
from pipelines.engine import Pipe, Pipeline, Splitter
from tests.support.engine import chain, echo, lore, pulling, put, saving, sharing
from tests.support.pipelines import values

pytestmark = pytest.mark.django_db


def on(keys, edit):
    return pulling(sharing(Pipe()), keys).set_transformation_function(edit)


def count(content):
    content.context.increment("n")


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_a_step_reads_its_own_pages_entry_after_the_run_changed_anothers(mode):
    put("a", gold="10")
    put("b", gold="200")

    def double(content):
        content.context.save_lore("gold", value=str(int(content.lore("gold")) * 2))

    chain(on("a", double), on("b", double), on("a", double)).use_global_context("a, b", mode).execute()

    assert (values("a"), values("b")) == ({"gold": "40"}, {"gold": "400"})


def test_increments_to_two_pages_are_not_added_together():
    put("a", n="10")
    put("b", n="200")
    steps = on("a", count), on("b", count), pulling(sharing(echo()), "b")

    result = chain(*steps).use_global_context("a, b").execute("q")

    assert (result.text, lore(result.context)) == ("n: 201\n\nq", {"n": "201"})
    assert (values("a"), values("b")) == ({"n": "11"}, {"n": "201"})


@pytest.mark.parametrize("written_back", [True, False])
def test_a_change_to_a_page_that_is_later_one_of_several_is_sent_once_and_whole(written_back):
    put("a", n="10", story="One.")
    first = on("a", lambda content: content.context.increment("n").append_lore("story", "Two."))
    second = pulling(sharing(echo()), "a, b").set_transformation_function(lambda c: f"{c.text} {c.lore('n')}")
    pipeline = chain(first, second)

    result = (pipeline.use_global_context("a") if written_back else pipeline).execute("q")

    assert result.text == "## a\nstory: One. Two.\nn: 11\n\nq 11"


def test_without_write_back_appends_build_on_each_other_across_pages():
    steps = (pulling(saving(story=key), key).enable_append_lore_book_scheme() for key in "ab")

    assert lore(chain(*steps).execute().context) == {"story": "a b"}


def test_a_step_inside_a_container_writes_to_the_containers_page():
    splitter = pulling(Splitter(), "a").add_branch("one", saving(x="1").pull_parent_pipe_context())

    chain(splitter).use_global_context("a, b").execute()

    assert (values("a"), values("b")) == ({"x": "1"}, {})


@pytest.mark.parametrize("blank", ["", " ", ","])
def test_a_blank_key_does_not_mean_the_default_page(blank):
    for setter in (Pipe().set_page_key, Pipeline().use_global_context):
        with pytest.raises(BadInput, match="page key: must not be blank"):
            setter(blank)
