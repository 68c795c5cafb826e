import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For building a whole page: the cycle collector would walk its objects again and again, and free none."""
    # Only a thread that will enable it may disable it, or two that overlap could leave it off for good.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
