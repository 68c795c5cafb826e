import pytest

from tests.support.books import entries, exported, fired, load

pytestmark = pytest.mark.django_db


def novel(name, *keys, **fields):
    return {"displayName": name, "keys": list(keys), "text": "Lore.", **fields}


@pytest.mark.parametrize("wrap", [lambda book: book, lambda book: {"scenarioVersion": 3, "lorebook": book}])
def test_novelai(wrap):
    book = {
        "lorebookVersion": 5,
        "categories": [{"id": "c", "name": "Old", "enabled": False}],
        "entries": [
            novel("Index", "index", text="Ilva and Tomo", contextConfig={"budgetPriority": 500}, searchRange=77),
            novel("Ilva", "ilva", nonStoryActivatable=True),
            novel("Tomo", "tomo", "/T[0-9]/"),
            novel("Both", "salt & tide"),
            novel("Either", "moon & 灯塔", "sun"),
            novel("Retired", "index", category="c"),
            novel("Always", forceActivation=True, contextConfig={"budgetPriority": -1}),
            {},
        ],
    }
    report = load(wrap(book))
    assert (report.format, report.added, report.skipped) == ("novelai", 7, 1)
    assert fired("Index") == ["Index", "Always", "Ilva"]
    assert fired("indexes t1 salt moon") == ["Always"]
    assert fired("T1, tide, salt,\n去灯塔吧 moon") == ["Tomo", "Both", "Either", "Always"]
    assert entries()["Retired"].folder == "Old"
    assert exported("sillytavern")["entries"]["0"]["searchRange"] == 77


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"type": "risu", "ver": 1, "data": rows}])
def test_risu(wrap):
    rows = [
        {"key": "\uf000folder:1", "comment": "Places", "mode": "folder", "content": "", "insertorder": 1},
        {"key": "ore, 검은 숲", "comment": "Mine", "content": "See Tomo", "folder": "\uf000folder:1"},
        {"key": "tomo", "comment": "Tomo", "content": "@@unrecursive\nferry storm"},
        {"key": "ferry", "secondkey": "storm,fog", "selective": True, "comment": "Ferry", "content": "x"},
        {"key": "/bo{2,3}m/", "useRegex": True, "comment": "Pattern", "content": "x"},
        {"key": "/a.c/", "useRegex": False, "comment": "Path", "content": "x"},
    ]
    assert load(wrap(rows)).format == "risu"
    assert entries()["Mine"].folder == "Places"
    assert fired("before", "", "", "", "") == fired("검은숲에서") == ["Mine", "Tomo"]
    assert fired("ferry abc") == []
    assert fired("ferry fog booom /a.c/") == ["Ferry", "Pattern", "Path"]


@pytest.mark.parametrize("marker", [{}, {"kind": "memory"}])
def test_agnai(marker):
    memories = [
        {"name": "Low", "keywords": ["dragon*"], "entry": "A wyrm.", "priority": 1, "weight": 9, "constant": True},
        {"name": "High", "keywords": ["gr?y", "Dr. Vale"], "entry": "x", "priority": 2, "weight": 0},
        {"name": "Wyrm", "keywords": ["wyrm"], "entry": "x"},
    ]
    assert load({**marker, "entries": memories}).format == "agnai"
    assert fired("Dragons are grey", *[""] * 49) == ["High", "Low"]
    assert fired("snapdragon wyrms") == []
    assert fired("dr vale") == fired("Dr. Vale") == ["High"]
