"""The wire format of server-sent events."""

from collections.abc import Iterable

from django.http import StreamingHttpResponse

from contexts.core.json_io import json_text

MEDIA_TYPE = "text/event-stream"
# Failing to send this is also how the server learns that a client has gone.
KEEP_ALIVE = b": keep-alive\n\n"


def message(data: object, **fields: object) -> bytes:
    head = "".join(f"{name}: {value}\n" for name, value in fields.items())
    body = json_text(data)
    # JSON may hold these as they are, but some clients take them for line ends.
    for character in "\x85\u2028\u2029":
        body = body.replace(character, f"\\u{ord(character):04x}")
    return f"{head}data: {body}\n\n".encode()


def event_stream(messages: Iterable[bytes]) -> StreamingHttpResponse:
    headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(messages, content_type=f"{MEDIA_TYPE}; charset=utf-8", headers=headers)
