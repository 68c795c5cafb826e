"""The entry table's search, filters and order, as they appear in its address."""

from django.http import QueryDict

from contexts.core.checks import check_text
from contexts.core.limits import LIMITS
from contexts.services.browsing import Query

ORDER_LABELS = {
    "page": "Page order",
    "newest": "Newest first",
    "name": "By name",
    "folder": "By folder",
    "weight": "Heaviest first",
    "tokens": "Longest first",
}
STATE_LABELS = {
    "": "All",
    "enabled": "Enabled",
    "disabled": "Disabled",
    "constant": "Always on",
    "pinned": "Pinned",
    "locked": "Locked",
}


def query_in(data: QueryDict) -> Query:
    """A folder is written `in:NAME`, so that “any folder” differs from “no folder”."""
    folder, state, order = data.get("folder", ""), data.get("state", ""), data.get("order", "")
    return Query(
        search=check_text(data.get("q", ""), "search", 4 * LIMITS.key_characters),
        state=state if state in STATE_LABELS else "",
        folder=folder.removeprefix("in:") if folder else None,
        order=order if order in ORDER_LABELS else "page",
    )
