from celery import beat


class Scheduler(beat.Scheduler):
    """Unlike Celery's default, it keeps no state file for a crash to corrupt. Users' schedules are rows."""

    def adjust(self, n: float | None, drift: float = 0) -> float | None:
        # Celery would wake 10 ms early and spin until the task is due: 1% of a core at one tick a second.
        return n
