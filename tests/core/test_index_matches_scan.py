"""The layered index against the rules written out plainly, through random edits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contexts.core import ContextWindow, LoreEntry
from contexts.core.snapshot import Snapshot

NAMES = [a + b for a in ("a", "b", "Ab", "ż", "灯", "c d") for b in ("", "a", "b", "BA", "ż", "塔", "x", "yy")]
names = st.sampled_from(NAMES)
name_lists = st.lists(names, max_size=2).map(tuple)
entries = st.builds(
    LoreEntry,
    key=names,
    value=st.integers(0, 5).map(lambda words: "word " * words),
    weight=st.integers(-1, 3),
    alias_keys=name_lists,
    linked_keys=name_lists,
    required_keys=st.one_of(st.just(()), name_lists),
)
queries = st.tuples(st.lists(names, max_size=3).map(" ".join), st.integers(0, 40), st.booleans())
steps = st.lists(st.one_of(entries, entries, names, queries), max_size=60)


def cost(value):
    return len(value.split())


def plain_scan(book, text, budget, fill):
    def meets(group, entry):
        return all(
            name in group
            or any(name in book[member].alias_keys for member in group)
            or (name in book and any(member in book[name].alias_keys for member in group))
            for name in entry.required_keys
        )

    if fill and budget <= 0:
        return []
    active = {key for key, entry in book.items() if any(one.lower() in text.lower() for one in entry.triggers)}
    while linked := {link for key in active for link in book[key].linked_keys if link in book} - active:
        active |= linked
    pool = active | {key for key, entry in book.items() if entry.required_keys and meets(active, entry)}
    ordered = sorted(book.values(), key=lambda entry: -entry.weight)
    chosen = []
    for entry in ordered:
        if entry.key in pool and meets(pool, entry) and cost(entry.value) <= budget:
            chosen.append(entry.key)
            budget -= cost(entry.value)
    for entry in ordered if fill else ():
        if budget and entry.key not in chosen and meets(set(chosen), entry) and cost(entry.value) <= budget:
            chosen.append(entry.key)
            budget -= cost(entry.value)
    return chosen


def follow(window, book, edits):
    """Make each edit to both, and hold them equal at each query and at the end."""
    earlier = []
    for edit in [*edits, (" ".join(NAMES[::5]), 30, True)]:
        if isinstance(edit, LoreEntry):
            window.lore_book_keys[edit.key] = book[edit.key] = edit
        elif isinstance(edit, str):
            assert window.lore_book_keys.pop(edit, None) == book.pop(edit, None)
        else:
            assert [entry.key for entry in window.select_lore(*edit, cost)] == plain_scan(book, *edit)
            earlier.append((window.copy(), dict(book)))
    for copy, then in earlier:
        assert list(copy.lore_book_keys.items()) == list(then.items())
        assert len(copy.lore_book_keys) == len(then)


def window_of(listed, padding=0):
    """Padding makes the bottom layer large enough that edits pile up above it instead of being folded in."""
    window = ContextWindow()
    book = {f"#{n}#": LoreEntry(f"#{n}#", "pad " * 9, -5) for n in range(padding)} | {one.key: one for one in listed}
    window.lore_book_keys.update(book)
    window.snapshot()
    return window, book


@settings(max_examples=200)
@given(st.lists(entries, max_size=30), st.sampled_from([0, 300]), steps)
def test_one_page(start, padding, edits):
    follow(*window_of(start, padding), edits)


@settings(max_examples=100)
@given(st.lists(entries, max_size=20), st.lists(entries, max_size=20), st.lists(names, max_size=5), steps)
def test_two_pages_seen_together(lower, upper, removed_from_upper, edits):
    (under, under_book), (over, over_book) = window_of(lower), window_of(upper, 100)
    for key in removed_from_upper:
        over.lore_book_keys.pop(key, None)
        over_book.pop(key, None)
    book = {key: entry for key, entry in under_book.items() if key not in over_book} | over_book
    follow(ContextWindow.of(Snapshot.viewing([under.snapshot(), over.snapshot()])), book, edits)


def test_an_edit_keeps_the_large_index():
    window, _ = window_of([], 5_000)
    window.select_lore("#1#")
    (bottom,) = window.snapshot().entries.layers

    for number in range(300):
        window.add_lore_book_entry(f"#{number}#", "edited", alias_keys=[f"new{number}."])
        assert [entry.value for entry in window.select_lore(f"new{number}.")] == ["edited"]

    layers = window.snapshot().entries.layers
    assert layers[-1] is bottom
    assert len(layers) <= 4


@pytest.mark.parametrize("padding", [0, 300])
def test_a_trigger_is_found_wherever_it_lies_in_a_long_text(padding):
    window, _ = window_of([LoreEntry("lighthouse", "Tall.")], padding)
    assert all(window.select_lore("é" * pad + "lighthouse" + "." * 40_000) for pad in range(16_375, 16_390))
