"""The texts that lore is matched against, and how one entry's triggers are looked for in them."""

import random
import time
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from contexts.core.entry import LoreEntry, PageSettings
from contexts.core.triggers import PATTERN_SECONDS, expand_macros, find_literal, fold, normalise, pattern_of

ALL_PATTERNS_SECONDS = 0.5


class Passage:
    """One message, or the value of the fired entry named by `via`."""

    __slots__ = ("encoded", "folded", "text", "via")

    def __init__(self, text: str, via: str = "") -> None:
        self.text = normalise(text)
        self.folded = self.text.lower()
        self.encoded = self.folded.encode(errors="surrogatepass")
        self.via = via


class Scan:
    """`earlier` gives the conversation from its newest message backwards, and is read only as far as needed.

    The same `seed` gives the same rolls of probability. Without one the text is the seed.
    """

    def __init__(
        self, text: str, earlier: Iterable[str] = (), *, macros: Mapping[str, str] | None = None, seed: str = ""
    ) -> None:
        self.macros = macros or {}
        self._seed = seed or text
        self._messages: list[Passage] = []
        self._unread = chain([text], earlier)
        self._pattern_seconds = ALL_PATTERNS_SECONDS

    def messages(self, depth: int) -> list[Passage]:
        if depth > len(self._messages):
            self._messages += map(Passage, islice(self._unread, depth - len(self._messages)))
        return self._messages[:depth]

    def locate(self, trigger: str, passage: Passage, entry: LoreEntry, page: PageSettings) -> tuple[int, int] | None:
        """Where a trigger first occurs in `passage.text`. Raises TimeoutError for a pattern that takes too long."""
        if pattern := pattern_of(trigger, entry):
            if self._pattern_seconds <= 0:
                raise TimeoutError
            started = time.thread_time()
            try:
                match = pattern.search(passage.text, timeout=PATTERN_SECONDS)
            finally:
                self._pattern_seconds -= time.thread_time() - started
            if match:
                return match.span()
        trigger = expand_macros(trigger, self.macros)
        exact = page.case_sensitive if entry.case_sensitive is None else entry.case_sensitive
        whole_words = page.whole_words if entry.whole_words is None else entry.whole_words
        needle, text = (normalise(trigger), passage.text) if exact else (fold(trigger), passage.folded)
        at = find_literal(needle, text, whole_words=whole_words) if needle.strip() else -1
        if at < 0:
            return None
        end = at + len(needle)
        if len(text) != len(passage.text):
            # Lower-casing İ makes two characters of one.
            at, end = (place - text.count("i\u0307", 0, place) for place in (at, end))
        return at, end

    def roll(self, entry: LoreEntry) -> float:
        seed = f"{self._seed}\0{entry.key}"
        return random.Random(seed.encode(errors="surrogatepass")).random() * 100
