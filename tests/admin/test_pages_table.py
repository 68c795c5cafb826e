"""The entry table: finding entries, and changing one cell or many entries."""

import json
import random
import re
from collections import Counter
from urllib.parse import unquote

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from contexts.access import PYTHON
from contexts.core.changes import RemoveEntry, SetEntry
from contexts.core.draft import Draft
from contexts.core.snapshot import Snapshot
from contexts.services import browsing
from contexts.services.entries import update_entry
from tests.support.curator import Screen, address, stored, version
from tests.support.pipelines import store_page, values

pytestmark = pytest.mark.django_db

CAST = {
    "Inn": {"value": "Brenn keeps it. Ask Brenn.", "folder": "Places", "weight": 1},
    "Feud": {"value": "Against Brenn.", "enabled": False, "weight": 3},
    "Song": {"value": "Of brenn and Brennock.", "title": "A ballad", "alias_keys": ["Brenn's air"], "weight": 2},
    "Mill": {"value": "Burned.", "folder": "Places", "locked": True, "alias_keys": ["Ме́льница"]},
    "Road": {"value": "North.", "constant": True},
}


@pytest.fixture
def table(admin_client):
    store_page("Cast", CAST)
    return Screen(admin_client, address("Cast"))


def listed(screen):
    return [unquote(key) for key in re.findall(r'<tr data-key="([^"]*)"', screen.html)]


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ({"q": "mill"}, ["Mill"]),
        ({"q": "BALLAD"}, ["Song"]),
        ({"q": "ме́ль"}, ["Mill"]),
        ({"q": "ask brenn"}, ["Inn"]),
        ({"q": "%"}, []),
        ({"q": "brenn", "order": "weight"}, ["Feud", "Song", "Inn"]),
        ({"q": "brenn", "state": "disabled"}, ["Feud"]),
        ({"folder": "in:Places", "order": "newest"}, ["Mill", "Inn"]),
        ({"folder": "in:", "order": "name"}, ["Song", "Feud", "Road"]),
    ],
)
def test_search_filters_and_order(table, query, keys):
    assert listed(Screen(table.client, address("Cast", **query))) == keys


def test_totals_agree_with_what_the_test_box_spends(table):
    box = Screen(table.client, address("Cast", "test"))
    spent = [re.search(r"(\d+) of 2,000", box.press("Test", text=text).text)[1] for text in (" ".join(CAST), "")]
    assert f"5 entries {spent[0]} tokens enabled {spent[1]} tokens always on" in table.text
    assert "Places (2)" in table.text


@pytest.mark.parametrize("few", [2, 1_000])
def test_browsing_equals_a_plain_scan_through_random_edits(monkeypatch, few):
    monkeypatch.setattr(browsing, "FEW_MATCHES", few)
    monkeypatch.setattr(browsing, "BLOCK_ROWS", 16)
    pick, words = random.Random(5), ["oak", "elm", "Ash", "yew", "灯塔"]
    draft = Draft(Snapshot.empty())
    for edits in [400, *pick.choices([1, 2, 30], k=40)]:
        for key in (f"k{pick.randrange(300)}" for _ in range(edits)):
            fields = {"value": " ".join(pick.sample(words, 2)), "weight": pick.randrange(3)}
            fields |= {"folder": pick.choice(["", "a", "B"]), "enabled": pick.random() < 0.7}
            draft.apply(RemoveEntry(key) if pick.random() < 0.2 else SetEntry(key, fields))
        entries = draft.seal().entries
        search, order = " ".join(pick.sample(words, pick.randrange(3))), pick.choice(list(browsing.ORDERS))
        query = browsing.Query(search, pick.choice(["", "disabled"]), pick.choice([None, "", "a"]), order)
        rows = [browsing.Row(at, entry, browsing.entry_tokens(entry)) for at, entry in entries.slots().values()]
        wanted = [row for row in rows if query.admits(row.entry) and {*search.split()} <= {*row.entry.value.split()}]

        screens = [browsing.browse(entries, query, 7)]
        while screens[-1].later:
            screens.append(browsing.browse(entries, query, 7, after=screens[-1].later))
            assert browsing.browse(entries, query, 7, before=screens[-1].earlier).rows == screens[-2].rows
        assert [row for screen in screens for row in screen.rows] == sorted(wanted, key=browsing.ORDERS[order])
        totals = browsing.totals(entries)
        assert totals.folders == Counter(row.entry.folder for row in rows)
        assert totals.tokens["enabled"] == sum(row.tokens for row in rows if row.entry.enabled)


def test_later_screens_cost_no_more_queries_and_nothing_is_counted(admin_client):
    store_page("Big", {f"k{number:03}": "text" for number in range(120)})
    with CaptureQueriesContext(connection) as queries:
        first = Screen(admin_client, address("Big"))
    sql = [query["sql"] for query in queries]
    with CaptureQueriesContext(connection) as queries:
        second = first.follow("Next")

    assert len(queries) <= len(sql)
    assert not [text for text in sql if "contexts_entry" in text and re.search(r"COUNT\(|OFFSET", text)]
    assert listed(second)[0] == "k050"
    assert listed(second.follow("Previous")) == listed(first)


def test_a_cell_is_saved_unless_someone_changed_it_first(table):
    def save(field, was, typed):
        cell = json.dumps({"key": "Inn", "field": field, "was": was, "typed": typed})
        return table.client.post(address("Cast", "cell"), {"cell": cell}, headers={"accept": "application/json"})

    assert save("weight", "1", str(2**62 + 1)).status_code == 200
    stale = save("weight", "1", "5")
    assert (stale.status_code, stale.json()["theirs"]) == (409, str(2**62 + 1))
    refused = [save("weight", "1", ""), save("key", "Inn", "Pub"), save("value", CAST["Inn"]["value"], "\0")]
    assert [answer.status_code for answer in refused] == [400] * 3
    assert version("Cast") == 2


def test_replacing_text_is_previewed_leaves_flags_alone_and_takes_one_undo(table):
    before = stored("Cast")
    preview = table.press("Preview", all="on", action="replace").press("Preview", old="Brenn", new="Brynn")
    assert "3 entries will change" in preview.text
    assert version("Cast") == 1

    done = preview.press("Apply to 3 entries")

    assert stored("Cast") == {key: e.replace(value=e.value.replace("Brenn", "Brynn")) for key, e in before.items()}
    done.press("Undo")
    assert stored("Cast") == before


def test_replacement_is_literal_and_can_ignore_case_keep_to_words_and_reach_triggers(table):
    form = table.press("Preview", entry=["Song"], action="replace")
    options = {"ignore_case": "on", "whole_words": "on", "in_triggers": "on"}
    assert "change no entry" in form.press("Preview", old="B.enn", new="x").text
    form.press("Preview", old="Brenn", new=r"\1", **options).press("Apply to 1 entry")
    song = stored("Cast")["Song"]
    assert (song.value, song.alias_keys) == (r"Of \1 and Brennock.", (r"\1's air",))


@pytest.mark.parametrize(
    ("action", "typed", "field", "expected"),
    [
        ("disable", None, "enabled", [False, False, True, False, True]),
        ("lock", None, "locked", [True, False, False, True, False]),
        ("weight", {"how": "shift", "weight": "-2"}, "weight", [-1, 3, 2, -2, 0]),
        ("weight", {"how": "set", "weight": "9"}, "weight", [9, 3, 2, 9, 0]),
        ("folder", {"folder": "Town"}, "folder", ["Town", "", "", "Town", ""]),
        ("delete", None, "key", ["Feud", "Song", "Road"]),
    ],
)
def test_a_bulk_action_reaches_exactly_the_entries_that_match(table, action, typed, field, expected):
    preview = Screen(table.client, address("Cast", folder="in:Places")).press("Preview", all="on", action=action)
    preview = preview.press("Preview", **typed) if typed else preview
    preview.press(re.search(r"Apply to \d entr\w+", preview.text)[0])
    assert [getattr(entry, field) for entry in stored("Cast").values()] == expected
    assert version("Cast") == 2


def test_an_edit_after_the_preview_brings_a_new_preview(table):
    preview = table.press("Preview", entry=["Inn", "Road"], action="delete")
    update_entry("Cast", "Inn", {"value": "Rebuilt."}, actor=PYTHON)

    again = preview.press("Apply to 2 entries")

    assert "changed after the preview" in again.text
    assert "Rebuilt." in again.text
    assert len(stored("Cast")) == 5


def test_a_move_never_overwrites_and_one_undo_restores_both_pages(table):
    store_page("Town", {"Road": "South."})
    before = stored("Cast")
    clash = table.press("Preview", entry=["Inn", "Road"], action="move").press("Preview", destination="Town")
    assert "already has “Road”" in clash.text

    preview = table.press("Preview", entry=["Inn", "Mill"], action="move").press("Preview", destination="Town")
    done = preview.press("Apply to 2 entries")

    assert (stored("Town")["Mill"], list(stored("Cast"))) == (before["Mill"], ["Feud", "Song", "Road"])
    done.press("Undo")
    assert (list(stored("Cast").items()), values("Town")) == (list(before.items()), {"Road": "South."})
