"""Any key as one segment of a URL. Servers decode `%2F` before routing and clients drop `..`, so `~` escapes those."""

from urllib.parse import quote


def escape(key: str) -> str:
    return key.replace("~", "~7E").replace("/", "~2F") if key.strip(".") else "~2E" * len(key)


def segment(key: object) -> str:
    return quote(escape(str(key)), safe="")
