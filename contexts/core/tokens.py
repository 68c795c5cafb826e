"""Token estimates, for models that have no tokenizer configured.

Each character has a fixed weight, so the estimate of a concatenation is at most the sum of its parts' estimates and
at least either of them. The prompt budget relies on both.
"""

import string
from collections.abc import Callable, Iterable
from zlib import adler32

TokenCounter = Callable[[str], int]

_TOKEN = 16  # Weights are in sixteenths of a token.
# A tokenizer that does not know a script spends a token on each byte, and another on each space.
_UNFAMILIAR = 3 * _TOKEN + 5


def _byte_weights() -> bytes:
    """A character's weight sits on its first UTF-8 byte, which also tells its script."""
    groups: list[tuple[Iterable[int], int]] = [
        (range(0x80), _TOKEN),
        (b"cenorst", 2),
        (b" dflp", 3),
        (b"himw", 5),
        # Letters that are commoner outside English mark the words that tokenizers split.
        (b"abguy", 8),
        (b"jkqvxz", 20),
        # A digit is often a token, and makes another of the space before it.
        (string.digits.encode(), 29),
        (range(0xC2, 0xE0), 2 * _TOKEN),
        (b"\xce\xcf\xd7\xd8\xd9", 18),  # Greek, Hebrew, Arabic
        (b"\xd0\xd1", 12),  # Cyrillic
        (range(0xE0, 0xF0), _UNFAMILIAR),
        (b"\xe2", 3 * _TOKEN),  # Punctuation and symbols
        (b"\xe3", 22),  # Kana
        (range(0xE4, 0xEE), 2 * _TOKEN),  # Han, Hangul
        (range(0xF0, 0xF5), 4 * _TOKEN),  # Emoji
    ]
    weights = {byte: weight for members, weight in groups for byte in members}
    return bytes(weights.get(byte, 0) for byte in range(256))


_WEIGHTS = _byte_weights()
# Devanagari, Bengali, Tamil and Thai share their first byte with scripts that few tokenizers know.
_FAMILIAR_PREFIXES = [bytes([0xE0, second]) for second in b"\xa4\xa5\xa6\xa7\xae\xaf\xb8\xb9"]
_FAMILIAR_DISCOUNT = _UNFAMILIAR - 22
# Adler-32's low half is the sum of the bytes modulo 65,521, at many times the speed of sum().
_SPAN = 65_520 // max(_WEIGHTS)


def estimate_tokens(text: str) -> int:
    """Meant to err high: most of all on the scripts that tokenizers disagree about."""
    data = text.encode("utf-8", "surrogatepass")
    weights = data.translate(_WEIGHTS)
    if len(weights) <= _SPAN:
        total = adler32(weights, 0) & 0xFFFF
    else:
        total = sum(adler32(weights[start : start + _SPAN], 0) & 0xFFFF for start in range(0, len(weights), _SPAN))
    if 0xE0 in data:
        total -= _FAMILIAR_DISCOUNT * sum(map(data.count, _FAMILIAR_PREFIXES))
    return -(-total // _TOKEN)
