"""Keeps an uploaded file between its preview and its import, and tells other processes how far the import is."""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.utils.crypto import salted_hmac

from contexts.core.errors import BadInput
from contexts.formats.report import Progress

KEPT_SECONDS = 2 * 3600
_PREFIX = "tpipe-upload-"


def _folder() -> Path:
    return Path(settings.FILE_UPLOAD_TEMP_DIR or tempfile.gettempdir())


def _stem(page: str) -> str:
    return _PREFIX + salted_hmac(f"{_PREFIX}page", page, algorithm="sha256").hexdigest()


def discard_uploads(page: str) -> int:
    """Remove every user's files that wait to go into this page, and count them."""
    paths = list(_folder().glob(f"{_stem(page)}-*"))
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)


class Uploads:
    """One user's. Paths are keyed hashes, so a token can neither name another file nor reach another user's."""

    def __init__(self, username: str) -> None:
        self._username = username

    def _path(self, purpose: str, token: str, page: str = "") -> Path:
        name = salted_hmac(f"{_PREFIX}{purpose}:{self._username}", token, algorithm="sha256").hexdigest()
        return _folder() / f"{_stem(page)}-{name}"

    def _write(self, path: Path, content: bytes) -> None:
        """Whole or not at all, and readable only by this account."""
        with tempfile.NamedTemporaryFile(dir=_folder(), prefix=_PREFIX, delete=False) as file:
            file.write(content)
        Path(file.name).replace(path)

    def keep(self, page: str, content: bytes) -> str:
        for path in _folder().glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                    path.unlink()
        token = hashlib.sha256(content).hexdigest()
        self._write(self._path("file", token, page), content)
        return token

    def read(self, page: str, token: str) -> bytes:
        try:
            return self._path("file", token, page).read_bytes()
        except FileNotFoundError:
            raise BadInput("that upload is no longer here. Choose the file again.", field="file") from None

    def discard(self, page: str, token: str) -> None:
        self._path("file", token, page).unlink(missing_ok=True)

    @contextmanager
    def reporting(self, job: str) -> Iterator[Progress]:
        path = self._path("progress", job)
        try:
            yield lambda stage, done, total: self._write(path, f"{stage} {done} {total}".encode())
        finally:
            path.unlink(missing_ok=True)

    def progress(self, job: str) -> dict[str, str | int]:
        try:
            stage, done, total = self._path("progress", job).read_text().split()
        except FileNotFoundError:
            return {}
        return {"stage": stage, "done": int(done), "total": int(total)}
