"""Context sizes of well-known hosted models, without opt-in extensions.

Models that people serve themselves are left out: their size is whatever the server was started with.
"""

import re

# An id may carry a region, vendor or ARN before the model's name, and a date or version after it.
_ID = r"(?:.*[./])?(?:{})(?:-\d{{4}}-\d\d-\d\d|-v\d.*|:.*)?"

_SIZES = {
    r"claude-(?:3|haiku-4|sonnet-4|opus-4)[\w.-]*": 200_000,
    r"amazon\.nova-micro": 128_000,
    r"amazon\.nova-(?:lite|pro)": 300_000,
    r"amazon\.nova-premier": 1_000_000,
    r"meta\.llama3-[123]-\d+b-instruct": 128_000,
    r"gpt-4o(?:-mini)?|gpt-4-turbo": 128_000,
    r"gpt-4\.1(?:-mini|-nano)?": 1_000_000,
    # The input limit: the rest of the 400,000 is kept for output.
    r"gpt-5(?:-mini|-nano|\.[12])?": 272_000,
    r"o1|o3|o3-mini|o4-mini": 200_000,
}


def known_context_size(model_id: str) -> int | None:
    return next((size for name, size in _SIZES.items() if re.fullmatch(_ID.format(name), model_id)), None)
