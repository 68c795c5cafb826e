import pytest

from contexts.access import PYTHON
from contexts.core import ContextWindow
from contexts.core.changes import AddTurn
from contexts.core.entry import Turn
from contexts.services.entries import update_entry
from contexts.services.pages import change_page, create_page, get_snapshot
from tests.support.books import entries, exported, fired, load

pytestmark = pytest.mark.django_db

BARE = {
    "binaryContent": [],
    "context": {"loreBookKeys": {}, "contextElements": [], "converseHistory": {}, "version": 0},
    "miniBankContext": {"contextMap": {}},
    "useSnapshot": False,
}


def bank_entry(key, **fields):
    return {"key": key, "value": "Lore.", "weight": 0, "linkedKeys": [], "aliasKeys": [], "requiredKeys": [], **fields}


BANK = {
    "loreBookKeys": {
        "Weir": bank_entry("Weir", linkedKeys=["Miller"], aliasKeys=["WEIR", "weir", " dam "], mood="wet"),
        "Miller": bank_entry("Miller", weight=-2),
    },
    "contextElements": ["Rain.", "Rain."],
    "converseHistory": {
        "history": [
            {"role": "agent", "content": {**BARE, "text": "Hi", "binaryContent": [{"data": [1, -1]}]}, "uuid": "a"},
            {"role": "agent", "content": {**BARE, "text": "Hi"}, "uuid": "b"},
        ]
    },
    "version": 1,
}


def test_our_json_is_lossless():
    fields = {"recall": "search", "storage_mode": "DISK_ONLY", "scan_depth": 9, "context_elements": ["x", "x"]}
    entry = {"key": " k ", "value": "v\r\n", "locked": True, "probability": 12.5, "extras": {"source": 3}}
    create_page("a", fields | {"extras": {"app": [1]}}, [entry], actor=PYTHON)
    change_page("a", [AddTurn(Turn("user", "Hello"))], actor=PYTHON)
    original = exported("json", "a")
    load(original)
    assert load(original).unchanged == 1
    assert exported("json") == original | {"key": "p"}
    assert get_snapshot("p", actor=PYTHON).version == 1


def test_a_windows_json_imports():
    window = ContextWindow().add_lore_book_entry("k", "v")
    window.context_elements.append("Night.")
    load(window.to_json())
    assert ContextWindow.of(get_snapshot("p", actor=PYTHON)) == window


def test_a_tpipe_page_comes_back_as_it_was_however_often_it_is_imported():
    load(BANK)
    again = load(BANK)
    assert (again.unchanged, again.elements_added, again.turns_added) == (2, 0, 0)
    assert exported("tpipe") == BANK
    assert fired("the weirs") == ["Weir", "Miller"]


def test_tpipes_defaults_and_loose_weights():
    turn = {"role": "user", "content": {"text": "Hi"}}
    bank = {"loreBookKeys": {"a": {"weight": "7"}, "b": {"weight": 2.9}}, "converseHistory": {"history": [turn, turn]}}
    assert [load(bank).turns_added, load(bank).turns_added] == [2, 0]
    assert [entry.weight for entry in entries().values()] == [7, 2]


def test_links_in_a_file_follow_a_rename():
    load(BANK)
    update_entry("p", "Miller", {"key": "Old Miller"}, actor=PYTHON)
    assert load(BANK).unchanged == 2
    assert fired("weir") == ["Weir", "Old Miller"]


def test_tpipe_is_given_nothing_that_it_would_misread():
    create_page("a", {}, [{"key": "off", "enabled": False}, {"key": "big", "weight": 2**40}], actor=PYTHON)
    bank = exported("tpipe", "a")
    assert {key: entry["weight"] for key, entry in bank["loreBookKeys"].items()} == {"big": 2**31 - 1}
    load(bank)
    assert not entries()["off"].enabled


def test_a_faulty_turn_is_named():
    report = load({"converseHistory": {"history": [{"role": "robot", "content": {}}]}}, dry_run=True)
    assert report.errors[0].field == "converseHistory.history[0].role"


def test_extras_with_an_unstorable_name_or_value_are_refused():
    items = [{"key": "a", "extras": {"b\0": 1}}, {"key": "b", "extras": {"b": {"c": "\0"}}}]
    assert [problem.field for problem in load(items, dry_run=True).errors] == ["extras (a field's name)", "extras.b.c"]
