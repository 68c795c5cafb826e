"""The threads that a process keeps for all its runs."""

import os
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from threading import Lock, Thread

IDLE_SECONDS = 5


def kept_running(thread: Thread | None, name: str, work: Callable[[], None]) -> Thread:
    """`thread` if it is alive, or else a new one. The caller holds a lock, so that only one is started."""
    # A forked process inherits a thread's object, but not the thread.
    if thread is None or not thread.is_alive():
        thread = Thread(target=work, name=name, daemon=True)
        thread.start()
    return thread


class ReusedThreads:
    """Unlike an executor's, these have no limit and nothing waits for them at exit, so a stuck hook holds nothing up.

    A new thread needs its own database wrapper and template environments, which cost more than a quick run does.
    """

    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = Lock()
        self._idle: list[SimpleQueue[Callable[[], None]]] = []

    def start(self, work: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(work)
                return
        inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        inbox.put(work)
        Thread(target=self._serve, args=(inbox,), name="run", daemon=True).start()

    def _serve(self, inbox: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                work = inbox.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox.empty():
                        self._idle.remove(inbox)
                        return
            else:
                Context().run(work)
                # An idle thread must not keep its last run's text alive.
                del work
                with self._lock:
                    self._idle.append(inbox)
