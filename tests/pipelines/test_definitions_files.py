"""Reading and writing YAML."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from contexts.core.errors import BadInput
from pipelines.definitions.files import dump_yaml, load_yaml

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 50))


@pytest.mark.parametrize("text", ["no", "on", "Yes", "2027-01-02", "1:30", "007", "1_000", "0x1F", ".inf", "1.2.3"])
def test_what_only_looks_like_another_type_stays_text(text):
    assert load_yaml(f"{text}: {text}") == {text: text}


def test_json_types_are_read():
    loaded = load_yaml("[1, -2.5, 1e3, true, False, null, ~, '1', !!str 2, {3: }]")

    assert loaded == [1, -2.5, 1000.0, True, False, None, None, "1", "2", {"3": None}]
    assert load_yaml("# nothing") is None


def test_a_byte_order_mark_and_windows_line_ends_change_nothing():
    assert load_yaml("\ufeffa: |\r\n  one\r\n  two\r\nb: 1\r\n") == {"a": "one\ntwo\n", "b": 1}


def test_anchors_and_merges_work():
    assert load_yaml("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3, column 1: 'a' is given twice"),
        ("a: 1\nb: {{ output }}", "line 2.*quote a value that starts with {{"),
        ("a: 1\n b: 2", "line 2"),
        ("a:\n\t- 1", "line 2.*indent with spaces"),
        ("é: 1\nb: \x07", "line 2: control characters"),
        ("a: !!python/name:os.getcwd", "line 1.*not supported"),
        ("a: &a [*a]", "names no earlier anchor"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a: \0", "NUL"),
        pytest.param(BOMB, "aliases repeat too much", id="bomb"),
        pytest.param("[" * 65 + "]" * 65, "nested more than 64", id="deep"),
        pytest.param("- " * 100_000, "line 1.*nest", id="deeper"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(BadInput, match=message):
        load_yaml(text)


def test_text_of_several_lines_is_written_as_a_block():
    assert dump_yaml({"z": "one\ntwo", "a": ["é", "no"]}) == "z: |-\n  one\n  two\na: [é, 'no']\n"


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text("01e.-:#<{ \n\r\t\x85\ufeff")
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8))
def test_what_is_written_reads_back_the_same_here_and_in_older_yaml(data):
    assert load_yaml(dump_yaml([data])) == yaml.safe_load(dump_yaml([data])) == [data]
