from importlib.util import find_spec

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from contexts.core import automaton

texts = st.text("ab é東", max_size=40).map(str.encode)
patterns = st.lists(st.text("ab é東", min_size=1, max_size=4).map(str.encode), max_size=8, unique=True)


@pytest.mark.parametrize("library", list(filter(find_spec, ["daachorse", "ahocorasick_rs"])))
def test_each_installed_library_finds_every_occurrence(library):
    @seed(0)
    @settings(max_examples=200, deadline=None)
    @given(patterns, texts)
    def check(wanted, text):
        found = getattr(automaton, f"with_{library}")(wanted)(text)
        assert sorted(found) == sorted(
            (start, start + len(pattern), place)
            for place, pattern in enumerate(wanted)
            for start in range(len(text))
            if text.startswith(pattern, start)
        )

    check()
