"""Stopping an execution that is blocked in a call, without a thread to watch each call."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar


class StopSignal(threading.Event):
    """Setting it also ends whatever its execution is waiting on."""

    def __init__(self) -> None:
        super().__init__()
        self.waits: set[Callable[[], object]] = set()

    def set(self) -> None:
        super().set()
        for end in list(self.waits):
            end()


current_signal: ContextVar[StopSignal | None] = ContextVar("current_signal", default=None)


@contextmanager
def if_stopped(end: Callable[[], object]) -> Iterator[None]:
    """Call `end`, from any thread and perhaps twice, if this execution is stopped during the block."""
    signal = current_signal.get() or StopSignal()
    signal.waits.add(end)
    try:
        if signal.is_set():
            end()
        yield
    finally:
        signal.waits.discard(end)


def hanging_up_if_stopped(connection: socket.socket) -> AbstractContextManager[None]:
    def hang_up() -> None:
        # Only a shutdown wakes a blocked read. It is made beneath TLS, whose state belongs to the reading thread.
        with suppress(OSError, TypeError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)

    return if_stopped(hang_up)
