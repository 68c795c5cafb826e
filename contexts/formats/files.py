from contexts.core.limits import parse_json
from contexts.formats import native
from contexts.formats.book import Book


def read_file(data, columns=None, progress=None):  # type: ignore  # noqa
    book = Book(progress)
    native.read(parse_json(data), book)
    return book
