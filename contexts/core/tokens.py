"""Token estimates, for models that have no tokenizer configured."""

from collections.abc import Callable

TokenCounter = Callable[[str], int]


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode()) // 3)
