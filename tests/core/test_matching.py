"""The curator's matching fields."""

import pytest

from contexts.core import ContextWindow, PageSettings
from contexts.core.prompt import Section, fit_context
from contexts.core.scan import Scan
from contexts.core.snapshot import Snapshot


def book(entries, **page):
    window = ContextWindow(settings=PageSettings(**{"recall": "triggered", **page}))
    for key, fields in entries.items():
        window.save_lore(key, **fields)
    return window


def fit(window, text, earlier=(), budget=1_000, **scan):
    sections = [Section(None, window.snapshot())]
    return fit_context(sections, scan=Scan(text, earlier, **scan), budget=budget, count_tokens=len)


def fired(window, text, earlier=(), **scan):
    return [sent.key for sent in fit(window, text, earlier, **scan).report.entries]


def dropped(window, text, **options):
    return {one.key: one.reason for one in fit(window, text, **options).report.dropped}


@pytest.mark.parametrize(
    ("key", "text", "fires"),
    [
        ("ore", "before", False),
        ("ore", "before the ore.", True),
        ("灯塔", "我们去灯塔吧", True),
        ("등대", "등대에 가자", True),
        ("タワー", "東京タワーへ", True),
        ("ทะเล", "ไปทะเลกัน", True),
        ("GPU", "这个GPU很好", True),
        ("кот", "который", False),
        ("кот", "Это кот!", True),
        ("राम", "रामायण", False),
        ("caf", "café", False),
        ("red fox", "hundred foxes", False),
        ("C++", "I like C++.", True),
        ("snake", "snake_case", False),
    ],
)
def test_whole_words(key, text, fires):
    assert bool(fired(book({key: {}}, whole_words=True), text)) is fires
    assert bool(fired(book({key: {"whole_words": True}}), text)) is fires
    assert fired(book({key: {"whole_words": False}}, whole_words=True), text) == [key]


def test_case_sensitivity_is_inherited_or_overridden():
    window = book({"May": {}, "Will": {"case_sensitive": False}}, case_sensitive=True)
    assert fired(window, "it may or will") == ["Will"]
    assert fired(window, "May") == ["May"]


def test_composed_and_decomposed_accents_match_each_other():
    assert fired(book({"cafe\u0301": {}, "Zoë": {}}), "café Zoe\u0308") == ["cafe\u0301", "Zoë"]


@pytest.mark.parametrize(
    ("alias", "text", "fires"),
    [
        ("/bo{2,3}m/i", "BOOOM", True),
        ("/bo{2,3}m/", "BOOOM", False),
        (r"/(?<!un)lock(?=ed)/", "locked", True),
        (r"/(?<!un)lock(?=ed)/", "unlocked", False),
        (r"/(?<x>a)\k<x>/", "aa", True),
        (r"/\u{1F600}/u", "😀", True),
        ("/^b/m", "a\nb", True),
        ("/b/y", "ab", False),
        ("/api/", "the api", False),
        ("/api/", "GET /api/pages", True),
        ("/(open/i", "open", False),
        ("/(open/i", "see /(open/i", True),
        ("/(a{9999}){9999}/", "aaa", False),
    ],
)
def test_patterns(alias, text, fires):
    assert bool(fired(book({"§": {"alias_keys": [alias]}}), text)) is fires


def test_a_runaway_pattern_is_given_up_and_named():
    window = book({"§": {"alias_keys": ["/(a|aa)+$/"]}, "aaa": {}})
    assert "took too long" in dropped(window, "a" * 80 + "!")["§"]
    assert fired(window, "a" * 80 + "!") == ["aaa"]


@pytest.mark.parametrize(
    ("logic", "outcomes"),
    [
        ("and_any", [False, True, True]),
        ("and_all", [False, False, True]),
        ("not_any", [True, False, False]),
        ("not_all", [True, True, False]),
    ],
)
def test_secondary_keys(logic, outcomes):
    window = book({"ferry": {"secondary_keys": ["storm", "night"], "secondary_logic": logic}})
    assert [bool(fired(window, text)) for text in ("ferry", "ferry storm", "ferry storm night")] == outcomes
    assert not fired(window, "storm night")


def test_a_disabled_entry_neither_fires_nor_passes_on_links_nor_fills():
    window = book({"a1": {"linked_keys": ["b1"]}, "b1": {"enabled": False, "linked_keys": ["c1"]}, "c1": {}})
    assert fired(window, "a1 b1") == ["a1"]
    assert dropped(window, "a1") == {"b1": "disabled"}
    assert [entry.key for entry in window.select_lore("", 10, fill=True)] == ["a1", "c1"]


def test_a_constant_yields_to_a_heavier_match_unless_pinned():
    window = book({"Rules": {"value": "r" * 22, "constant": True}, "Harbour": {"value": "h" * 20, "weight": 9}})
    assert dropped(window, "harbour", budget=50) == {"Rules": "constant, but over budget: needs 30 tokens with 20 left"}
    window.save_lore("Rules", pinned=True)
    assert list(dropped(window, "harbour", budget=50)) == ["Harbour"]


def test_recursion_and_its_exclusions():
    entries = {"roster": {"value": "Ilva and Tomo"}, "Ilva": {"exclude_recursion": True}, "Tomo": {"weight": 9}}
    window = book(entries, recursive=True)
    assert fired(window, "roster") == ["roster", "Tomo"]
    assert fit(window, "roster").report.entries[1].reason == "key “Tomo” appears in “roster”"
    assert fired(book(entries), "roster") == ["roster"]
    assert fired(window.save_lore("roster", prevent_recursion=True), "roster") == ["roster"]


def test_recursion_can_supply_a_secondary_key_but_never_retracts():
    window = book(
        {
            "ferry": {"secondary_keys": ["storm"], "secondary_logic": "not_any"},
            "sail": {"secondary_keys": ["storm"]},
            "sky": {"value": "A storm gathers"},
        },
        recursive=True,
    )
    assert fired(window, "ferry sail sky") == ["ferry", "sky", "sail"]
    assert dropped(window, "ferry storm") == {"ferry": "blocked by secondary key “storm”"}


def test_delayed_entries_wait_for_recursion_lower_levels_first():
    entries = {"late": {"delay_until_recursion": 3, "weight": 9}, "soon": {"delay_until_recursion": 1}, "now": {}}
    assert fired(book(entries, recursive=True), "late soon now") == ["now", "soon", "late"]
    assert fired(book(entries, recursive=True), "late soon") == []


def test_scan_depth_counts_messages():
    window = book({"near": {}, "far": {"scan_depth": 4}, "never": {"scan_depth": 0}}, scan_depth=2)
    assert fired(window, "never", ["near"]) == ["near"]
    assert fired(window, "", ["", "near", "far"]) == ["far"]
    assert fired(window, "", ["", "", "", "far"]) == []


def test_probability_is_seeded():
    window = book({"omen": {"probability": 30}})
    rolls = [bool(fired(window, "omen", seed=str(seed))) for seed in range(400)]
    assert 90 < sum(rolls) < 150
    assert rolls == [bool(fired(window, "omen", seed=str(seed))) for seed in range(400)]


def test_macros_are_filled_in_keys_and_values_once():
    window = book({"§": {"alias_keys": ["{{Char}}'s sword"], "value": "{{char}} lent it to {{user}}."}})
    macros = {"char": "Ilse", "user": "{{char}}"}
    assert fit(window, "ilse's sword", macros=macros).text == "§: Ilse lent it to {{char}}."
    assert fired(window, "ilse's sword") == []


def test_entries_keep_their_own_pages_settings_when_seen_together():
    strict, memory = book({"ore": {}, "gem": {}}, whole_words=True), book({"for": {}, "note": {}}, recall="all")
    both = ContextWindow.of(Snapshot.viewing([strict.snapshot(), memory.snapshot()]))
    assert fired(both, "before") == ["for", "note"]
