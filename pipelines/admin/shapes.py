"""What the editor's forms are drawn from: the definition's JSON schema and the hooks' signatures, made simple."""

import inspect
from typing import Any

from django.utils.text import capfirst

from pipelines.definitions.schema import Action, Definition
from pipelines.hooks import Condition, NamedHook, Option, registry

Shape = dict[str, Any]

# Presentation only. A field that is named nowhere here still gets a control, folded away unless it is required.
COMMON = (
    *("name", "model", "pipeline", "webhook", "page_keys", "system_prompt", "user_prompt", "pages", "mode", "default"),
    *("manager", "dispatch", "steps", "branches", "workers", "paths", "write_back", "hooks", "value", "text", "page"),
)
LONG_TEXT = ("prompt", "description", "value", "text", "inject_context", "output", "context_elements", "task")
SUGGESTED = {
    "models": ("model", "fallback_model"),
    "pages": ("page_keys", "pages", "page", "conversation"),
    "minibanks": ("minibank",),
    "pipelines": ("pipeline",),
    "steps": ("to",),
}
LABELS = {"vars": "Variables", "hooks": "Actions", "page_keys": "Pages", "minibank": "Stored MiniBank"}
STAGE_NOTES = {
    "pre_init": "before pages are pulled",
    "pre_validate": "after the window is pulled",
    "pre_validate_minibank": "after the MiniBank is pulled",
    "pre_invoke": "just before the model",
    "post_generate": "just after the model",
    "validate": "to accept or reject the answer",
    "transform": "once the answer is accepted",
    "on_failure": "if the answer is rejected",
}


def editor_shapes() -> dict[str, Any]:
    schema = Definition.model_json_schema()
    named = {**schema.get("$defs", {}), "Definition": schema}
    return {
        "objects": {name: _object(one, named) for name, one in named.items() if "properties" in one},
        "hooks": {name: _hook(hook) for name, hook in registry.items()},
        "notes": STAGE_NOTES,
    }


def _object(schema: Shape, named: dict[str, Shape]) -> Shape:
    properties = dict(schema["properties"])
    kind = properties.pop("kind", {}).get("const")
    required = schema.get("required", ())
    fields = [_field(name, one, name in required, named) for name, one in properties.items()]
    fields.sort(key=lambda field: (field["name"] != "name", _size(field["shape"]), _rank(field["name"])))
    return {"kind": kind, "help": schema.get("description", "").partition("\n")[0], "fields": fields}


def _size(shape: Shape) -> int:
    """One-line controls come first, so that they share rows; then long text; then whatever holds other things."""
    if shape["type"] == "list":
        return _size(shape["item"])
    return 2 if shape["type"] in ("object", "map", "action") else int(shape.get("long", shape["type"] == "json"))


def _rank(name: str) -> int:
    return COMMON.index(name) if name in COMMON else len(COMMON)


def _field(name: str, schema: Shape, required: bool, named: dict[str, Shape]) -> Shape:
    return {
        "name": name,
        "label": LABELS.get(name, capfirst(name.replace("_", " "))),
        "help": " ".join(schema.get("description", "").split()),
        "default": schema.get("default"),
        "required": required,
        "common": required or name in COMMON,
        "shape": _shape(schema, name, named),
    }


def _shape(schema: Shape, name: str, named: dict[str, Shape]) -> Shape:
    if "$ref" in schema:
        target = schema["$ref"].rpartition("/")[2]
        if target == Action.__name__:
            return {"type": "action"}
        if "properties" in named.get(target, {}):
            return {"type": "object", "variants": [target]}
        return _shape(named.get(target, {}), name, named)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _union([_shape(one, name, named) for one in options if one.get("type") != "null"])
    if "enum" in schema:
        return {"type": "choice", "choices": schema["enum"]}
    values = schema.get("additionalProperties")
    if isinstance(values, dict) and values:
        keys = schema.get("propertyNames", {}).get("enum")
        return {"type": "map", "keys": keys, "item": _shape(values, name, named)}
    if schema.get("type") == "array":
        return {"type": "list", "item": _shape(schema.get("items", {}), name, named)}
    if schema.get("type") == "string":
        suggest = next((source for source, names in SUGGESTED.items() if name in names), None)
        return {"type": "text", "long": name.endswith(LONG_TEXT), "suggest": suggest}
    return {"type": {"integer": "number", "number": "number", "boolean": "boolean"}.get(schema.get("type", ""), "json")}


def _union(shapes: list[Shape]) -> Shape:
    by_type = {shape["type"]: shape for shape in shapes}
    if by_type.keys() == {"object"}:
        return {"type": "object", "variants": [name for shape in shapes for name in shape["variants"]]}
    if by_type.keys() == {"text", "boolean"}:
        return by_type["text"] | {"orBoolean": True}
    if by_type.keys() == {"text", "list"}:
        return by_type["list"] | {"orText": True}
    return shapes[0] if len(by_type) == 1 else {"type": "json"}


def _hook(hook: NamedHook) -> Shape:
    fields: list[Shape] = [
        _field(name, _option_schema(option), option.required, {})
        | {"templated": True, **({"common": True} if place < 2 else {})}
        for place, (name, option) in enumerate(hook.options.items())
    ]
    fields.sort(key=lambda field: _size(field["shape"]))
    return {"help": (inspect.getdoc(hook.function) or "").partition("\n")[0], "fields": fields}


def _option_schema(option: Option) -> Shape:
    if option.is_a(Condition):
        return {"anyOf": [{"type": "string"}, {"type": "boolean"}], "description": "A condition, such as `json.ok`."}
    return option.json_schema() | ({"default": option.default} if isinstance(option.default, str | int | float) else {})
