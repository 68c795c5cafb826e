"""Hooks that the fault suite's workers load. Gates are files, so that a test in another process can work them."""

import os
import signal
import time
from pathlib import Path

from contexts.bank import ContextBank
from pipelines.hooks import hook


def pass_gate(folder, name):
    gate = Path(folder) / f"{name}.closed"
    if len(name) < 100 and gate.exists():
        gate.with_suffix(".reached").touch()
        while gate.exists():
            time.sleep(0.02)


@hook("gate")
def gate(content, at: str):
    pass_gate(".", f"{at} {content.run.input}")


@hook("count_directly")
def count_directly(content, key: str):
    with ContextBank.edit("direct") as page:
        page.increment(key, 1)


@hook("kill_worker")
def kill_worker(content):
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)
