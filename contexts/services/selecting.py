"""Trying a text against pages, with the selector that builds real prompts. Nothing is stored."""

from collections.abc import Mapping, Sequence

from contexts.access import Actor
from contexts.core.prompt import FittedContext, Section, fit_context
from contexts.core.scan import Scan
from contexts.core.snapshot import Snapshot
from contexts.core.tokens import estimate_tokens
from contexts.services.pages import get_snapshot

DEFAULT_BUDGET = 2_000


def try_selection(
    keys: Sequence[str],
    messages: Sequence[str],
    max_tokens: int = DEFAULT_BUDGET,
    *,
    actor: Actor,
    macros: Mapping[str, str] | None = None,
    seed: str = "",
) -> FittedContext:
    """The lore that these pages would send for `messages`, oldest first, if it had the budget to itself."""
    nothing = Snapshot.empty()
    sections = [
        Section(
            key if len(keys) > 1 else None,
            Snapshot(get_snapshot(key, actor=actor).entries, nothing.elements, nothing.turns),
        )
        for key in keys
    ]
    scan = Scan(messages[-1] if messages else "", reversed(messages[:-1]), macros=macros, seed=seed)
    return fit_context(sections, scan=scan, budget=max_tokens, count_tokens=estimate_tokens)
