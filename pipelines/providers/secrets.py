"""API keys: read from the environment at each call, and kept out of error messages."""

import json
import os
import re
from urllib.parse import quote

from contexts.core.errors import BadInput
from pipelines.engine.model import ModelError

SECRET_PREFIX = "TPIPE_SECRET_"

_LIBRARY_SECRETS = ("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
# AWS quotes the request when it rejects a signature, and a role's token is in no variable.
_SESSION_TOKEN = re.compile(r"(?<=x-amz-security-token:)\s*\S+", re.IGNORECASE)
_HIDDEN = "[secret]"


def check_secret_name(name: str, field: str = "api_key_env") -> None:
    """The prefix keeps whoever edits a model from sending the server's other variables to a URL of their choice."""
    if name and not re.fullmatch(rf"{SECRET_PREFIX}\w+", name, re.ASCII):
        # The value is not quoted: it may be the key itself, pasted into the wrong field.
        raise BadInput(f"must be the name of an environment variable that starts {SECRET_PREFIX}.", field=field)


def read_secret(name: str) -> str:
    secret = os.environ.get(name, "").strip()
    if not secret:
        raise ModelError(f"The environment variable {name} is not set. Set it to the API key.")
    if not (secret.isascii() and secret.isprintable()):
        raise ModelError(f"The environment variable {name} holds a character that no API key has.")
    return secret


def scrub(message: str) -> str:
    """Hide every secret that this process might have sent, in the spellings that servers echo."""
    spellings = set()
    for name, value in os.environ.copy().items():
        if (name.startswith(SECRET_PREFIX) or name in _LIBRARY_SECRETS) and (secret := value.strip()):
            escaped = json.dumps(secret)[1:-1]
            spellings |= {secret, escaped, escaped.replace("/", r"\/"), quote(os.fsencode(secret), safe="")}
    for spelling in sorted(spellings, key=len, reverse=True):
        # A placeholder key such as "x", common with local servers, must not eat the words that contain it.
        pattern = re.escape(spelling) if len(spelling) >= 8 else rf"(?<!\w){re.escape(spelling)}(?!\w)"
        message = re.sub(pattern, _HIDDEN, message)
    return _SESSION_TOKEN.sub(_HIDDEN, message)
