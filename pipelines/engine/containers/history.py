"""What has happened in a loop, and as much of it as fits in a prompt. It is never part of any window."""

from dataclasses import dataclass, field

from contexts.core.tokens import TokenCounter

CUT = "\n[...]\n"
# For the line that says how much is left out, and for the gaps between entries.
RESERVE_TOKENS = 20
GAP_TOKENS = 2


@dataclass(frozen=True)
class Event:
    """A part's task and its result. With no `task`, `result` is an agent's remark."""

    turn: int
    name: str
    task: str | None
    result: str

    def __str__(self) -> str:
        if self.task is None:
            return f"The {self.name} said: {self.result}"
        return f"Turn {self.turn}: {self.name}\nTask: {self.task}\nResult: {self.result}"


@dataclass
class History:
    events: list[Event] = field(default_factory=list)
    summary: str = ""
    # How many of the events the summary stands for.
    summarised: int = 0

    @property
    def latest_turn_at(self) -> int:
        return next((at for at in reversed(range(len(self.events))) if self.events[at].task is not None), 0)

    def _lead(self) -> list[str]:
        return [f"Summary of earlier turns: {self.summary}"] if self.summarised else []

    def tokens(self, count: TokenCounter) -> int:
        return sum(count(entry) + GAP_TOKENS for entry in (*self._lead(), *map(str, self.events[self.summarised :])))

    def fitted(self, budget: int, count: TokenCounter, until: int | None = None) -> list[str]:
        """Oldest first. When it does not all fit, long entries lose their middle and old ones are left out."""
        entries = [str(event) for event in self.events[self.summarised : until]]
        if self.tokens(count) <= budget:
            return [*self._lead(), *entries]
        lead = [clipped(entry, budget // 3, count) for entry in self._lead()]
        room = budget - RESERVE_TOKENS - sum(map(count, lead))
        longest = (room if len(entries) == 1 else room * 2 // 3) - GAP_TOKENS
        kept: list[str] = []
        for entry in reversed(entries):
            entry = clipped(entry, longest, count)
            room -= count(entry) + GAP_TOKENS
            if room < 0 or not entry:
                break
            kept.append(entry)
        left_out = [f"({len(entries) - len(kept)} earlier entries are left out.)"] if len(kept) < len(entries) else []
        return [*lead, *left_out, *reversed(kept)]


def clipped(text: str, tokens: int, count: TokenCounter) -> str:
    """Its start and end, if the whole is too long."""
    kept, length = text, len(text)
    while kept and (size := count(kept)) > tokens:
        length = int(length * min(tokens / size, 0.9))
        kept = text[: length - length // 3] + CUT + text[len(text) - length // 3 :] if length > 0 else ""
    return kept
