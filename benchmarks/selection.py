"""Lore selection beside a linear scan, with a new text for every call."""

import importlib.util
import itertools
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.books import SCRIPTS, Book
from benchmarks.harness import SHARED, heading, interleaved, report
from contexts.core import ContextWindow
from contexts.formats.files import read_file

BUDGET = 2_000
TARGETS = {100: 8, 10_000: 400}
TEXTS = 300


def count_words(text: str) -> int:
    return len(text.split())


def load_baseline(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location("baseline", path)
    if not path.is_file() or spec is None or spec.loader is None:
        sys.exit(f"The linear scan to compare with is not at {path}. Give its path as the argument.")
    baseline = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(baseline)
    return baseline


def contenders(baseline: Any, entries: list[dict[str, Any]], texts: list[str]) -> tuple[Callable[[], Any], ...]:
    """Ours and the scan, once they are seen to agree. `entries` are in the scan's form."""
    window = ContextWindow()
    for e in entries:
        window.add_lore_book_entry(
            e["key"], e["value"], e["weight"], e["aliasKeys"], e["linkedKeys"], e["requiredKeys"]
        )
    book = {entry["key"]: entry for entry in entries}
    chosen = [entry.key for entry in window.select_lore(texts[0], BUDGET, count_tokens=count_words)]
    assert chosen == baseline.linear_scan(book, texts[0], BUDGET)
    fresh = (f"{text} {number}" for number, text in enumerate(itertools.cycle(texts)))
    return (
        lambda: window.select_lore(next(fresh), BUDGET, count_tokens=count_words),
        lambda: baseline.linear_scan(book, next(fresh), BUDGET),
    )


def compare(what: str, ours: Callable[[], Any], scan: Callable[[], Any], size: int, target: int | None = None) -> None:
    times = interleaved({"ours": lambda: [ours() for _ in range(20)], "scan": scan}, 7 if size > 1_000 else 41)
    ratio = times["scan"] / (times["ours"] / 20)
    figure = f"{times['ours'] / 20:.3f} ms against {times['scan']:.2f} ms: {ratio:,.1f}x"
    report(what, figure, f"{target}x" if target else "", ratio >= target if target else None)


def stated_texts(work: dict[str, Any]) -> list[str]:
    """The stated text, with its names swapped for others and its words in a new order."""
    shuffle = random.Random(0)
    texts = []
    filler = [word for word in work["text"].split() if word.islower()]
    for _ in range(TEXTS):
        words = filler + [shuffle.choice([e["key"], *e["aliasKeys"]]) for e in shuffle.sample(work["entries"], 30)]
        shuffle.shuffle(words)
        texts.append(" ".join(words))
    return texts


def in_scan_form(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {f"{kind}Keys": list(entry.get(f"{kind}_keys", ())) for kind in ("alias", "linked", "required")}


def real_books(baseline: Any) -> None:
    """Other people's lorebooks, with their triggers only, since the scan knows no other field."""
    for file in sorted(path for path in (SHARED / "lorebooks" / "files").glob("*") if path.suffix != ".tsv"):
        entries = [
            in_scan_form({"key": one.key, "value": one.value, "weight": one.weight, "alias_keys": one.triggers})
            for one in read_file(file.read_bytes()).entries
        ]
        shuffle, values = random.Random(0), [entry["value"] for entry in entries]
        prose = (" ".join(shuffle.choices(values, k=200)).encode()[:8_192] for _ in range(TEXTS))
        texts = [text.decode(errors="ignore") for text in prose]
        compare(f"{len(entries):,} entries, {file.name}", *contenders(baseline, entries, texts), len(entries))


def main(path: Path = SHARED / "bench" / "selection_baseline.py") -> None:
    baseline = load_baseline(path)
    heading("Selecting lore for an 8 KB text")
    by_size = {}
    for size in (100, 1_000, 10_000, 100_000):
        work = baseline.make(size)
        by_size[size], scan = contenders(baseline, work["entries"], stated_texts(work))
        compare(f"{size:,} entries", by_size[size], scan, size, TARGETS.get(size))
    times = interleaved({"small": by_size[1_000], "large": by_size[100_000]}, 30, batch=20)
    growth = times["large"] / times["small"]
    report("100,000 entries against our own time at 1,000", f"{growth:.2f}x", "at most 2x", growth <= 2)
    for script, size in itertools.product(SCRIPTS, (100, 10_000)):
        book = Book(size, script)
        pair = contenders(baseline, list(map(in_scan_form, book.entries)), [book.text() for _ in range(TEXTS)])
        compare(f"{size:,} entries, ordinary names, {script}", *pair, size)
    real_books(baseline)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
