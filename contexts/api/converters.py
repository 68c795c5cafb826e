"""The parts of a route: keys, escaped as `contexts.core.segments` says, and numbers."""

import re

from django.urls import register_converter

from contexts.core.segments import escape

_ESCAPE = re.compile("~(7E|2F|2E)", re.IGNORECASE)


class KeyConverter:
    regex = "[^/]+"

    def to_python(self, text: str) -> str:
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)

    def to_url(self, key: str) -> str:
        return escape(key)


class NumberConverter:
    """Django's `int` takes any length, and Postgres does not."""

    regex = "[0-9]{1,18}"

    def to_python(self, text: str) -> int:
        return int(text)

    def to_url(self, number: int) -> str:
        return str(number)


register_converter(KeyConverter, "tpipe_key")
register_converter(NumberConverter, "tpipe_number")
