"""Finding a sheet's row of headings, and which column holds which field."""

from collections.abc import Mapping

from contexts.core.entry import LoreEntry
from contexts.core.errors import BadInput
from contexts.formats.records import plain_name

FIELDS = LoreEntry.__struct_fields__

# Besides a field's own name. The earlier a heading stands, the better its claim.
_SYNONYMS = {
    "key": ["question", "term", "name", "title", "topic", "keyword", "entry name", "q", "questions"],
    "value": ["answer", "content", "text", "definition", "description", "entry", "lore", "body", "a", "answers"],
    "weight": ["priority", "order", "insertion order"],
    "alias_keys": ["aliases", "alias", "keys", "keywords", "triggers", "synonyms"],
    "linked_keys": ["links", "linked"],
    "required_keys": ["requires", "required"],
    "folder": ["category"],
    "enabled": ["active"],
}


def field_named(name: str) -> str:
    for field in FIELDS:
        if plain_name(name) == plain_name(field):
            return field
    for field, synonyms in _SYNONYMS.items():
        if plain_name(name) in synonyms:
            return field
    raise BadInput(
        f"{name!r} is not a field of an entry. Use key, value, weight or aliases, for example.", field="columns"
    )


def check_columns(columns: object) -> dict[str, str]:
    if not isinstance(columns, Mapping) or not all(isinstance(text, str) for pair in columns.items() for text in pair):
        raise BadInput('must map fields to headings, as in {"key": "Question"}.', field="columns")
    return {field_named(name): heading for name, heading in columns.items()}


def map_columns(headings: list[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """Each field's column: the heading `chosen` for it, else one that names it. A blank choice leaves a field out."""
    places: dict[str, int] = {}
    for place, heading in enumerate(headings):
        places.setdefault(heading.strip(), place)
        places.setdefault(plain_name(heading), place)
    places.pop("", None)
    mapping = {
        field: places[name]
        for field, heading in chosen.items()
        if (name := heading.strip() if heading.strip() in places else plain_name(heading)) in places
    }
    for field in FIELDS:
        for name in map(plain_name, [] if field in chosen else [field, *_SYNONYMS.get(field, [])]):
            if name in places and places[name] not in mapping.values():
                mapping[field] = places[name]
                break
    return mapping


def mapping_fault(headings: list[str], mapping: Mapping[str, int], chosen: Mapping[str, str]) -> str:
    """Why the sheet cannot be read with this mapping, if it cannot."""
    found = ", ".join(f"“{heading[:40]}”" for heading in headings[:20] if heading)
    for field, heading in chosen.items():
        if heading and field not in mapping:
            return f"there is no column “{heading}” for {field}. The headings are {found}."
    # Failing a key, a row's first alias serves as one.
    present = {*mapping, "key"} if "alias_keys" in mapping else mapping
    if missing := [field for field in ("key", "value") if field not in present]:
        return f"no column was found for the {' or the '.join(missing)}. The headings are {found}; say which to use."
    for field, place in mapping.items():
        if headings.count(headings[place]) > 1:
            return f"two columns are headed “{headings[place]}”; rename the one that is not the {field}."
    return ""
