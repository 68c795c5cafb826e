"""Calling users' functions, which may be async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, get_args

Stage = Literal[
    "pre_init",
    "pre_validate",
    "pre_validate_minibank",
    "pre_invoke",
    "post_generate",
    "validate",
    "transform",
    "on_failure",
]
STAGES: tuple[Stage, ...] = get_args(Stage)

# Set by `aexecute`, so that async hooks run on the loop that owns the caller's clients and locks.
callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)


class Hook(NamedTuple):
    name: str
    function: Callable[..., Any]


def resolve(value: Any) -> Any:
    """The value, awaited first if it is awaitable."""
    if value is None or isinstance(value, str) or not inspect.isawaitable(value):
        return value
    if loop := callers_loop.get():
        return asyncio.run_coroutine_threadsafe(_awaited(value), loop).result()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(_awaited(value))
    if inspect.iscoroutine(value):
        value.close()
    raise RuntimeError("execute() was called inside an event loop, where it cannot await. Use `await aexecute()`.")


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value
