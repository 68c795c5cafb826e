"""One attempt at a webhook, signed as Standard Webhooks specifies."""

import asyncio
import base64
import functools
import hmac
import os
import time
from typing import NamedTuple

import httpx2

from pipelines.conf import webhook_seconds
from pipelines.models import Delivery
from pipelines.providers.secrets import scrub

MIN_SECRET_BYTES = 16

_tls = functools.cache(httpx2.create_ssl_context)


class Answer(NamedTuple):
    """`status` is 0 when there was no answer."""

    status: int
    said: str


def post(delivery: Delivery) -> Answer:
    variable = delivery.webhook.secret_env
    secret = _read_secret(variable)
    if len(secret) < MIN_SECRET_BYTES:
        return Answer(0, f"Not sent: set {variable} to whsec_ and at least {MIN_SECRET_BYTES} random bytes in base64.")
    body, now = delivery.body.encode(), int(time.time())
    signature = hmac.digest(secret, f"{delivery.pk}.{now}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "user-agent": "tpipe-site",
        "webhook-id": str(delivery.pk),
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        status = asyncio.run(_status_of(delivery.webhook.address, headers, body))
    except TimeoutError:
        return Answer(0, f"No answer in {webhook_seconds():g} s.")
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        return Answer(0, scrub(f"{type(error).__name__}: {error!s:.300}"))
    return Answer(status, f"HTTP {status}" + (". Redirects are not followed." if 300 <= status < 400 else ""))


def _read_secret(variable: str) -> bytes:
    try:
        return base64.b64decode(os.environ.get(variable, "").strip().removeprefix("whsec_"), validate=True)
    except ValueError:
        return b""


async def _status_of(url: str, headers: dict[str, str], body: bytes) -> int:
    """Async, because only that bounds the whole exchange rather than each read. The answer's body is never read."""
    async with (
        asyncio.timeout(webhook_seconds()),
        httpx2.AsyncClient(verify=_tls(), timeout=None, follow_redirects=False) as client,
        client.stream("POST", url, headers=headers, content=body) as response,
    ):
        return response.status_code
