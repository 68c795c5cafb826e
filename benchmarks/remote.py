"""A bank with no database, whose pages are on a site that `./run` serves: python -m benchmarks.remote"""

import tempfile

from benchmarks.books import Book
from benchmarks.harness import heading, interleaved, milliseconds, report
from contexts.bank import ContextBank
from pipelines.engine import Pipe, Pipeline
from pipelines.providers import PreviewModel
from tests.support.stack import Stack

SIZES = (5_000, 50_000)


def measure(site: Stack, size: int) -> dict[str, float]:
    book, key = Book(size, "cyrillic", seed=4), f"world{size}"
    assert site.api("POST", "pages/", {"key": key, "entries": book.entries}).status == 201
    pipe = Pipe(PreviewModel()).pull_global_context().set_page_key(key).auto_inject_context()
    pipe.set_transformation_function(lambda content: content.context.increment("runs"))
    pipeline = Pipeline().add(pipe.update_pipeline_context_on_exit()).use_global_context(key)

    def read() -> None:
        ContextBank.get_context_from_bank(key)

    def edit() -> None:
        with ContextBank.edit(key) as page:
            page.increment("edits")

    jobs = {
        "Read again": read,
        "Edit one entry": edit,
        "Pull and write back": lambda: pipeline.execute(book.text(3, 200)),
    }
    return {"First read": milliseconds(read), **interleaved(jobs, 40)}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Stack(folder) as site:
        ContextBank.connect(site.up().url, site.api_key)
        heading(f"A remote page of {SIZES[0]:,} entries, and of {SIZES[1]:,}")
        usual, large = (measure(site, size) for size in SIZES)
        for what, before in usual.items():
            report(what, f"{before:,.1f} ms, then {large[what]:,.1f}: {large[what] / before:.1f}x")


if __name__ == "__main__":
    main()
