"""TPipe's todo lists. Their keys are limited, and their versions judged, as pages' are."""

from typing import Any

import msgspec
from msgspec import Struct

from contexts.access import Actor
from contexts.core.checks import check_json, check_key
from contexts.core.errors import NotFound
from contexts.core.json_io import convert, json_text
from contexts.memory_protocol import versions
from contexts.models import TodoList, within_prefixes
from contexts.services.receipts import digest_of, find_receipt, keep_receipt
from contexts.storage.writing import lock_pages


class _Task(Struct, rename="camel"):
    task_number: int = 0
    task: str = ""
    completion_requirements: str = ""
    is_complete: bool = False


class _Tasks(Struct):
    tasks: list[_Task] = []


class _Todo(Struct, rename="camel"):
    tasks: _Tasks = msgspec.field(default_factory=_Tasks)
    work_history: Any = {}


def todo_keys(*, actor: Actor) -> list[str]:
    return list(TodoList.objects.filter(within_prefixes("key", actor)).order_by("key").values_list("key", flat=True))


def read_todo(key: str, *, actor: Actor) -> dict[str, Any]:
    return _shown(_get(key, actor))


def delete_todo(key: str, *, actor: Actor) -> None:
    with lock_pages([key], actor):
        _get(key, actor).delete()


def post_todo(key: str, data: dict[str, Any], sent: int, *, actor: Actor) -> dict[str, Any]:
    body = json_text(convert(check_json(data, ""), _Todo))
    request = digest_of(actor, "todo", key, data)
    # The lock is on the key, whether or not a page has it.
    with lock_pages([key], actor):
        todo = TodoList.objects.filter(key=key).first() or TodoList(key=key)
        if todo.version and versions.standing(sent, todo.version) == "stale":
            if find_receipt(request) is None:
                raise versions.stale(key, sent, todo.version)
        elif body != todo.body_json:
            todo.body_json, todo.version = body, todo.version + 1
            todo.save()
            keep_receipt(request, versions.RETRY_WINDOW)
    return _shown(todo)


def _get(key: str, actor: Actor) -> TodoList:
    actor.check([check_key(key)])
    if todo := TodoList.objects.filter(key=key).first():
        return todo
    raise NotFound(f"There is no todo list {key!r}.")


def _shown(todo: TodoList) -> dict[str, Any]:
    return {**msgspec.json.decode(todo.body_json), "version": versions.shown(todo.version)}
