"""Every error in one shape, whichever protocol then words it."""

import math

from django.core.exceptions import SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http.multipartparser import MultiPartParserError
from msgspec import Struct
from rest_framework.exceptions import APIException, Throttled

from contexts.core.checks import make_storable
from contexts.core.errors import BadInput, Conflict, ContextError, Forbidden, NotFound, Stale

MAX_MESSAGE_CHARACTERS = 2_000


class TooLarge(ContextError):
    code = "too_large"


class UnsupportedMediaType(ContextError):
    code = "unsupported_media_type"


class Fault(Struct):
    field: str
    message: str


class Failure(Struct):
    """`field` is a path such as `entries[2].key`, or empty. `faults` lists every field found to be wrong."""

    code: str
    message: str
    field: str
    faults: list[Fault]


class Error(Struct):
    error: Failure


# A subclass comes before its base.
_STATUSES = {Stale: 412, Conflict: 409, NotFound: 404, Forbidden: 403, TooLarge: 413, UnsupportedMediaType: 415}
_CODES = {400: BadInput.code, 401: "unauthenticated", 403: Forbidden.code, 429: "rate_limited"}


def _shown(text: object) -> str:
    """Messages may quote the request, so they are kept short and encodable."""
    return make_storable(str(text)[:MAX_MESSAGE_CHARACTERS])


def failure_of(error: Exception) -> tuple[int, Failure]:
    """The HTTP status and what to tell the client. An unforeseen error gives 500 and says nothing of itself."""
    if isinstance(error, ContextError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
        causes = getattr(error, "errors", [error])
        faults = [Fault(_shown(cause.field), _shown(cause.message)) for cause in causes if cause.field]
        return status, Failure(error.code, _shown(error), _shown(error.field), faults)
    if isinstance(error, APIException):
        status, code, message = error.status_code, _CODES.get(error.status_code, error.default_code), str(error.detail)
    elif isinstance(error, SuspiciousOperation | MultiPartParserError):
        status, code, message = 400, BadInput.code, str(error)
    elif isinstance(error, OperationalError | InterfaceError):
        status, code, message = 503, "unavailable", "The database cannot be reached. Try again shortly."
    else:
        status, code, message = 500, "server_error", "The server failed. Its log has the cause."
    return status, Failure(code, _shown(message), "", [])


def headers_for(error: Exception) -> dict[str, str]:
    wait = getattr(error, "wait", None) if isinstance(error, Throttled) else None
    return {} if wait is None else {"Retry-After": str(max(math.ceil(wait), 1))}
