"""Keeping stored pipelines pointed at a page when it is renamed."""

import json
import re
from typing import Any

from contexts.access import Actor
from contexts.bank import DEFAULT_PAGE
from contexts.core.errors import Conflict
from pipelines.definitions.parsing import InvalidDefinition, parse_definition
from pipelines.definitions.schema import Action, ContextStep, Definition, Spec, WindowSpec, WriteBack
from pipelines.definitions.templates import TAG, split_key_templates
from pipelines.hooks import Condition, PageKey, registry
from pipelines.models import StoredPipeline
from pipelines.services.pipelines import changing_definitions, update_pipeline

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ARGUMENT = rf"""(?:{_QUOTED}|\([^()]*\)|[^,()"'])*"""
# The page argument of the template functions that read pages, when it is a plain string.
_PAGE_ARGUMENT = re.compile(
    rf"""(\b(?:lore\({_ARGUMENT},|turns\(|elements\(|(?:lore|turns)\((?:{_ARGUMENT},)+\s*(?=page\s*=))"""
    rf"""\s*(?:page\s*=\s*)?)({_QUOTED})(?=\s*[,)])"""
)
_NOT_TEMPLATES = ("name", "description", "metadata", "json_schema", "meta_page_keys")


def follow_renamed_page(old_key: str, new_key: str, actor: Actor, **signal: Any) -> None:
    """Give a new version to each pipeline that names the page literally. A key made from variables cannot follow."""
    rename = _Rename(old_key, new_key)
    with changing_definitions():
        for pipeline in StoredPipeline.objects.select_related("current").order_by("name"):
            data = pipeline.current.definition
            renamed = rename.within(parse_definition(data), data)
            if renamed == data:
                continue
            try:
                # Whoever may rename a page need not be allowed to use the pipelines that read it.
                update_pipeline(pipeline.name, renamed, actor=Actor(actor.kind, actor.name))
            except InvalidDefinition as error:
                message = f"The pipeline {pipeline.name!r} names this page, and must be mended first: {error}"
                if actor.prefixes or actor.pipelines:
                    message = "A pipeline names this page, and must be mended first."
                raise Conflict(message) from None


class _Rename:
    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new
        self.new_literal = json.dumps(new, ensure_ascii=False)
        # A key that looks like a template must not be run as one.
        self.new_template = f"{{{{ {self.new_literal} }}}}" if re.search(r"\{[{%#]", new) else new

    def within(self, parsed: Any, data: Any) -> Any:
        """`parsed` says what each part of `data` is. The result keeps the order and spelling of `data`."""
        if isinstance(parsed, Action):
            return {name: self._option(parsed.use, name, value) for name, value in data.items()}
        if isinstance(parsed, WindowSpec):
            return data
        if isinstance(parsed, Spec):
            fields = {name: self._field(parsed, name, value) for name, value in data.items()}
            return fields | self._implied(parsed)
        if isinstance(parsed, list):
            return [self.within(*pair) for pair in zip(parsed, data, strict=True)]
        if isinstance(parsed, dict):
            return {name: self.within(parsed[name], value) for name, value in data.items()}
        return TAG.sub(lambda tag: self._expression(tag[0]), data) if isinstance(data, str) else data

    def _field(self, spec: Spec, name: str, value: Any) -> Any:
        if name == "page_keys" or (isinstance(spec, WriteBack) and name == "pages"):
            keys = split_key_templates(value)
            return [self._key(key) for key in keys] if self.old in keys else self.within(value, value)
        if isinstance(spec, Definition) and name == "conversation":
            return self._key(value)
        if name == "page_templates":
            return {self._key(page): self._key(template) for page, template in value.items()}
        if name == "mini_bank":
            return {self.new if key == self.old else key: window for key, window in value.items()}
        if name.endswith("when") and isinstance(value, str):
            return self._expression(value)
        # The definition's own `vars` are defaults, which are data. Those of a call or a follow-up are templates.
        is_data = name in _NOT_TEMPLATES or (isinstance(spec, Definition) and name == "vars")
        return value if is_data else self.within(getattr(spec, name), value)

    def _implied(self, spec: Spec) -> dict[str, list[str]]:
        if self.old == DEFAULT_PAGE:
            if isinstance(spec, WriteBack) and not spec.pages:
                return {"pages": [self.new_template]}
            if isinstance(spec, ContextStep) and spec.pull_global_context and not (spec.page_keys or spec.minibank):
                return {"page_keys": [self.new_template]}
        return {}

    def _option(self, hook: str, name: str, value: Any) -> Any:
        option = registry[hook].options.get(name) if hook in registry else None
        # set_metadata's page is one of the MetadataBank's, which is not stored.
        if option and option.is_a(PageKey) and hook != "set_metadata":
            return self._key(value)
        if isinstance(value, str) and (name == "when" or (option and option.is_a(Condition))):
            return self._expression(value)
        return self.within(value, value)

    def _key(self, key: Any) -> Any:
        return self.new_template if key == self.old else self.within(key, key)

    def _expression(self, source: str) -> str:
        def follow(call: re.Match[str]) -> str:
            is_old = re.sub(r"\\(.)", r"\1", call[2][1:-1]) == self.old
            return call[1] + self.new_literal if is_old else call[0]

        return _PAGE_ARGUMENT.sub(follow, source)
