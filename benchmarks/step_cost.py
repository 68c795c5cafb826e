"""A step that pulls a stored page and saves one entry, on a small page and on a large one."""

import statistics
import tracemalloc
from collections.abc import Callable

from benchmarks.books import Book
from benchmarks.harness import heading, interleaved, report, throwaway_site

throwaway_site()

from contexts.access import PYTHON
from contexts.services.pages import create_page
from contexts.storage.connection import query
from pipelines.engine import Pipe, Pipeline
from pipelines.providers import PreviewModel

SMALL, LARGE = 100, 100_000
MOST_GROWTH = 2


def step_on(size: int) -> Callable[[], object]:
    book, key = Book(size), f"world{size}"
    create_page(key, {}, book.entries, actor=PYTHON)
    pipe = Pipe(PreviewModel()).pull_global_context().set_page_key(key).auto_inject_context().set_context_budget(250)
    pipe.set_transformation_function(lambda content: content.context.save_lore("last run", value=content.run.id))
    pipeline = Pipeline().add(pipe.update_pipeline_context_on_exit()).use_global_context(key)
    return lambda: pipeline.execute(book.text(1, 400))


def peak_kilobytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def compare(what: str, small: float, large: float, unit: str) -> None:
    figure = f"{large:.1f} {unit} against {small:.1f} {unit}"
    report(what, figure, f"at most {MOST_GROWTH}x", large <= MOST_GROWTH * small)


def main() -> None:
    heading(f"Pull a page, save one entry and write back: {LARGE:,} entries against {SMALL}")
    small, large = step_on(SMALL), step_on(LARGE)
    query("ANALYZE")
    times = interleaved({"small": small, "large": large}, 200)
    compare("Time", times["small"], times["large"], "ms")
    on_small, on_large = (statistics.median(peak_kilobytes(work) for _ in range(21)) for work in (small, large))
    compare("Memory allocated, at its peak", on_small, on_large, "kB")


if __name__ == "__main__":
    main()
