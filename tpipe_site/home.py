"""The state folder: the embedded database, the secret key and lock files."""

import fcntl
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from tpipe_site.errors import SetupError


def find_home() -> Path:
    if chosen := os.environ.get("TPIPE_HOME"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/tpipe")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").resolve() / "tpipe"


def make_home(home: Path) -> None:
    # Root's database runs as another user, who may have to reach binaries installed here.
    try:
        home.mkdir(mode=0o711 if os.geteuid() == 0 else 0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(home, error) from None


def _unusable(home: Path, error: OSError) -> SetupError:
    return SetupError(f"Cannot use the state folder {home}: {error.strerror}. Set TPIPE_HOME to another.")


def read_secret_key(home: Path) -> str:
    """Make the key on first use. Processes that start together agree on it, and none sees half of it."""
    path = home / "secret-key"
    try:
        if not path.exists():
            make_home(home)
            with tempfile.NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        return path.read_text().strip()
    except OSError as error:
        raise _unusable(home, error) from None


class FileLock:
    """A lock on a file or folder. The kernel frees it when its holders die, so a crash leaves nothing stale."""

    def __init__(self, path: Path, *, is_folder: bool = False) -> None:
        self.descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT, 0o600)

    def acquire(self, *, shared: bool = False, wait: bool = True) -> bool:
        try:
            fcntl.flock(self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        # Closing, not unlocking: a child that inherited the descriptor keeps the lock.
        os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
