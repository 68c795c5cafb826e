"""Fit a JSON schema to what each provider's structured output accepts. The engine validates against the original."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

Schema = dict[str, Any]

_BEDROCK_REFUSES = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems"),
)
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$defs", "$ref", "title", "description", "minimum", "maximum", "minItems", "maxItems"),
}


def for_bedrock(schema: Schema) -> Schema:
    """Bedrock wants closed objects and refuses bounds, which the model is told in a description instead."""
    schema = deepcopy(schema)
    for node in _nodes(schema):
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        refused = [*_BEDROCK_REFUSES, "minItems"] if node.get("minItems", 0) > 1 else _BEDROCK_REFUSES
        if bounds := [f"{keyword}: {node.pop(keyword)}" for keyword in refused if keyword in node]:
            node["description"] = f"{node.get('description', '')} ({', '.join(bounds)})".lstrip()
    return schema


def allows_strict_mode(schema: Schema) -> bool:
    """OpenAI enforces a schema only in strict mode, and there refuses open objects and optional properties."""
    return schema.get("type") == "object" and all(map(_is_strict, _nodes(schema)))


def _is_strict(node: Schema) -> bool:
    if not node.keys() <= _STRICT_KEYWORDS or not node.keys() & {"type", "anyOf", "$ref"}:
        return False
    kind = node.get("type", ())
    if "object" in kind:
        required = set(node.get("required", ()))
        return node.get("additionalProperties") is False and required == set(node.get("properties", ()))
    return "array" not in kind or "items" in node


def _nodes(schema: object) -> Iterator[Schema]:
    if isinstance(schema, list):
        for member in schema:
            yield from _nodes(member)
    elif isinstance(schema, dict):
        yield schema
        for keyword in ("properties", "$defs", "definitions"):
            yield from _nodes(list(schema.get(keyword, {}).values()))
        for keyword in ("items", "prefixItems", "anyOf", "oneOf", "allOf"):
            yield from _nodes(schema.get(keyword))
