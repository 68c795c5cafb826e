"""LangGraph and DBOS, installed in an environment of their own and driven a call at a time."""

import json
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def _python() -> Path:
    pins = HERE / "requirements.txt"
    folder = Path(tempfile.gettempdir()) / f"tpipe-peers-{zlib.crc32(pins.read_bytes()):x}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", pins], check=True)
        ready.touch()
    return python


class Peer:
    """A process that runs `contender.py`. Each call gives the milliseconds that the process timed, and its result."""

    def __init__(self, url: str) -> None:
        command = [_python(), HERE / "contender.py", url]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(self, name: str, *arguments: Any) -> None:
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)

    def receive(self) -> tuple[float, Any]:
        assert self._process.stdout is not None
        milliseconds, result = json.loads(self._process.stdout.readline())
        return milliseconds, result

    def call(self, name: str, *arguments: Any) -> tuple[float, Any]:
        self.send(name, *arguments)
        return self.receive()

    def call_and_pause(self, name: str, *arguments: Any) -> tuple[float, Any]:
        """For a peer that polls, which would otherwise take the processor from whoever is timed next."""
        self._process.send_signal(signal.SIGCONT)
        try:
            return self.call(name, *arguments)
        finally:
            self._process.send_signal(signal.SIGSTOP)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
