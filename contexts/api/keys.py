"""Any key as one segment of a URL. Servers decode `%2F` before routing and clients drop `..`, so `~` escapes those."""

import re
from urllib.parse import quote

from django.urls import register_converter

_ESCAPE = re.compile("~(7E|2F|2E)", re.IGNORECASE)


def escape(key: str) -> str:
    return key.replace("~", "~7E").replace("/", "~2F") if key.strip(".") else "~2E" * len(key)


def segment(key: object) -> str:
    return quote(escape(str(key)), safe="")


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
