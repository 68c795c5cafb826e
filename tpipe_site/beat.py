"""The scheduler, which is Celery's beat."""

import threading
from typing import Any

from celery import beat, bootsteps


class Scheduler(beat.Scheduler):
    """Unlike Celery's default, it keeps no state file for a crash to corrupt. Users' schedules are rows."""

    def adjust(self, n: float | None, drift: float = 0) -> float | None:
        # Celery would wake 10 ms early and spin until the task is due: 1% of a core at one tick a second.
        return n


class BeatThread(bootsteps.StartStopStep):
    """`worker --with-beat`. Celery's own `--beat` takes another process, with memory and connections to match."""

    def __init__(self, worker: Any, with_beat: bool = False, **options: Any) -> None:
        super().__init__(worker, **options)
        self.enabled = with_beat

    def start(self, worker: Any) -> None:
        self.obj = beat.Service(worker.app, scheduler_cls=Scheduler)
        threading.Thread(target=self.obj.start, name="scheduler", daemon=True).start()

    def stop(self, worker: Any) -> None:
        # Without waiting, since it may be stuck on a broker that is down.
        if self.obj:
            self.obj.stop(wait=False)

    terminate = stop
