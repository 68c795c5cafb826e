"""Books that people have published, which are not ours to keep in the repository."""

import json

import pytest

from tests.support.books import entries, exported, fired, load

pytestmark = pytest.mark.django_db

# Each file's format, its entries, and its rows that hold no lore.
BOOKS = {
    "card_v2_seraphina.json": ("card", 4, 0),
    "nightreign_master.json": ("card", 77, 0),
    "physics_generated.lorebook": ("novelai", 4, 3),
    "risu_airisu_example.json": ("risu", 6, 2),
    "scifi_worldbook.json": ("card", 13, 0),
    "st_eldoria.json": ("sillytavern", 4, 0),
    "st_toaru_2023.json": ("sillytavern", 18, 0),
    "zh_cultivation.json": ("card", 7, 0),
}


@pytest.fixture
def book(shared):
    return lambda name: (shared / "lorebooks/files" / name).read_bytes()


@pytest.mark.parametrize("name", BOOKS)
def test_a_book_imports_whole_and_fires_the_same_after_an_export(name, book):
    report = load(book(name))
    assert (report.format, report.added, report.skipped) == BOOKS[name]
    assert load(book(name)).unchanged == report.added
    load(exported("sillytavern"), "copy")
    for entry in entries().values():
        text = " ".join([*entry.alias_keys[:1], *entry.secondary_keys[:1]])
        assert entry.key in fired(text)
        assert set(fired(text)) == set(fired(text, page="copy"))
    for format in "json", "csv", "tpipe", "sillytavern":
        assert load(exported(format)).unchanged == report.added
    if report.format == "sillytavern":
        assert exported("sillytavern") == json.loads(book(name))


def test_all_the_books_share_a_page_and_only_the_twins_meet(book):
    assert [name for name in BOOKS if not load(book(name)).added] == ["st_eldoria.json"]
    assert not any(load(book(name)).added for name in BOOKS)
    assert len(entries()) == sum(count for _, count, _ in BOOKS.values()) - 4


@pytest.mark.parametrize(
    ("name", "messages", "trigger", "fires"),
    [
        ("st_eldoria.json", ["a wooden spoon"], "wood", False),
        ("card_v2_seraphina.json", ["the Wood", ""], "wood", True),
        ("card_v2_seraphina.json", ["the Wood", "", ""], "wood", False),
        ("nightreign_master.json", ["Limveld", *[""] * 49], "limveld", True),
        ("zh_cultivation.json", ["我想加入青云宗吧"], "青云宗", True),
        ("risu_airisu_example.json", ["worlds"], "world", False),
        ("risu_airisu_example.json", ["worlds 배경은"], "world", True),
        ("physics_generated.lorebook", ["fermions"], "Fermi", False),
    ],
)
def test_a_book_fires_by_its_tools_rules(name, messages, trigger, fires, book):
    load(book(name))
    assert any(trigger in entries()[key].alias_keys for key in fired(*messages)) == fires


@pytest.mark.parametrize("name", ["thornwood.bank", "support.desk.bank"])
def test_a_tpipe_page_comes_back_as_it_was(name, shared):
    data = (shared / "tpipe/pages" / name).read_bytes()
    load(data)
    load(data)
    assert exported("tpipe") == json.loads(data) | {"version": 1}
    assert fired("Moonwell refunds") in (["Moonwell", "Ferryman", "Salt Oath"], ["refund", "Gold Plan"])
