"""Made-up lorebooks of any size, and texts that trigger some of their entries."""

import random
from typing import Any

SCRIPTS = {
    "latin": ([c + v for c in ("", *"bdfghlmnprstw", "th", "st", "br") for v in "aeiou"], " "),
    "cyrillic": ([c + v for c in "бвгдзклмнпрстх" for v in "аеиоуя"], " "),
    "han": ([chr(0x4E00 + 7 * n) for n in range(900)], ""),
}


class Book:
    """Names are made of the same syllables as the filler, so the automaton gets no help from rare letters."""

    def __init__(self, size: int, script: str = "latin", seed: int = 1) -> None:
        self._random = random.Random(f"{size} {script} {seed}")
        self._syllables, self._space = SCRIPTS[script]
        self._filler = [self._word(1, 3) for _ in range(2_000)]
        names: dict[str, None] = {}
        while len(names) < 3 * size:
            names[self._word(4, 6).capitalize()] = None
        keys, aliases = list(names)[:size], list(names)[size:]
        self.entries: list[dict[str, Any]] = [
            {
                "key": key,
                "value": self._space.join(self._random.choices(self._filler, k=70)),
                "weight": self._random.randrange(10),
                "alias_keys": aliases[2 * number : 2 * number + 2],
                "linked_keys": [self._random.choice(keys)] if number % 10 == 0 else [],
                "required_keys": [self._random.choice(keys)] if number % 20 == 1 else [],
            }
            for number, key in enumerate(keys)
        ]

    def _word(self, shortest: int, longest: int) -> str:
        return "".join(self._random.choices(self._syllables, k=self._random.randint(shortest, longest)))

    def text(self, hits: int = 30, size: int = 8_192) -> str:
        """A new text of about `size` bytes that names `hits` entries."""
        named = self._random.sample(self.entries, min(hits, len(self.entries)))
        words = [self._random.choice([entry["key"], *entry["alias_keys"]]) for entry in named]
        length = len(self._space.join(words).encode())
        while length < size:
            words.append(self._random.choice(self._filler))
            length += len((words[-1] + self._space).encode())
        self._random.shuffle(words)
        return self._space.join(words)
