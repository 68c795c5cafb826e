"""How often the right FAQ entry is found for a reworded question, and how long a search takes."""

from pathlib import Path

import yaml

from benchmarks.books import Book
from benchmarks.harness import heading, interleaved, milliseconds, report
from contexts.core import ContextWindow, PageSettings
from contexts.core.entry import Recall
from contexts.core.prompt import Section, fit_context
from contexts.core.scan import Scan
from contexts.core.tokens import estimate_tokens


def top_five(window: ContextWindow, question: str) -> list[str]:
    sections = [Section(None, window.snapshot())]
    fitted = fit_context(sections, scan=Scan(question), budget=2_000, count_tokens=estimate_tokens)
    return [sent.key for sent in fitted.report.entries[:5]]


def quality(recall: Recall) -> None:
    faq = yaml.safe_load(Path(__file__).with_name("faq.yaml").read_text(encoding="utf-8"))
    window = ContextWindow(settings=PageSettings(recall=recall))
    for key, aliases, value, _ in faq["entries"]:
        window.add_lore_book_entry(key, value, alias_keys=aliases)
    found = [key in top_five(window, asked) for key, _, _, questions in faq["entries"] for asked in questions]
    quiet = [not top_five(window, asked) for asked in faq["unrelated"]]
    report(f"{recall}: right entry in the top five", f"{sum(found)} of {len(found)} ({sum(found) / len(found):.0%})")
    report(f"{recall}: nothing sent for an unrelated question", f"{sum(quiet)} of {len(quiet)}")


def speed(size: int) -> None:
    book, window = Book(size), ContextWindow(settings=PageSettings(recall="search"))
    for entry in book.entries:
        window.save_lore(**entry)
    first = milliseconds(lambda: top_five(window, "first"))

    def after_edit() -> None:
        top_five(window.save_lore(book.entries[0]["key"], value=book.text(0, 400)), book.text(0, 80))

    times = interleaved({"search": lambda: top_five(window, book.text(0, 80)), "edit": after_edit}, 100)
    figure = f"{times['search']:.2f} ms; after an edit {times['edit']:.2f}; first {first:,.0f}"
    report(f"A question on {size:,} entries", figure)


def main() -> None:
    heading("Full-text search")
    quality("triggered")
    quality("search")
    for size in (1_000, 100_000):
        speed(size)


if __name__ == "__main__":
    main()
