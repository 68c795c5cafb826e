"""Finding Postgres's programs on this machine, or installing them."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from os import geteuid
from pathlib import Path

from tpipe_site.errors import SetupError

OLDEST_VERSION = 15
PACKAGE_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def installed(program: str, home: Path) -> Iterator[tuple[int, Path]]:
    """Each copy of `program` with its major version: our own, the one on PATH, then those of packages."""
    folders = sorted(home.glob("postgresql-*/bin"), reverse=True)
    if on_path := shutil.which("postgres"):
        folders.append(Path(on_path).resolve().parent)
    if pg_config := shutil.which("pg_config"):
        folders.append(Path(_output(pg_config, "--bindir")))
    for pattern in PACKAGE_FOLDERS:
        folders += sorted(Path("/").glob(pattern), reverse=True)
    for path in [*(str(folder / program) for folder in folders), program]:
        if (found := shutil.which(path)) and (version := re.search(r"\) (\d+)", _output(found, "--version"))):
            yield int(version[1]), Path(found)


def find_server(home: Path, version: int | None) -> Path:
    """The folder of a server's programs, installed if need be. A cluster needs the `version` that made it."""
    folder = _installed_server(home, version)
    if folder is None and (command := _install_command(home, version)):
        print(f"Installing Postgres: {shlex.join(command)}", file=sys.stderr, flush=True)
        subprocess.run(command, stdout=sys.stderr, check=False)
        folder = _installed_server(home, version)
    if folder is None:
        wanted = f"The database in {home} needs Postgres {version}" if version else "Postgres 15 or later is needed"
        command = _system_command(version)
        advice = f"Run `{shlex.join(command)}`" if command else "Install it"
        raise SetupError(f"{wanted} and was not found. {advice}, or set DATABASE_URL.")
    return folder


def find_client(program: str, home: Path, server_version: int) -> Path:
    """The oldest `program` that can read the server, since a newer one may write what the server rejects."""
    usable = [copy for copy in installed(program, home) if copy[0] >= server_version]
    if not usable:
        raise SetupError(f"{program} {server_version} or later was not found. Install Postgres's client programs.")
    return min(usable)[1]


def _installed_server(home: Path, version: int | None) -> Path | None:
    copies = installed("postgres", home)
    fitting = (path for major, path in copies if (major == version if version else major >= OLDEST_VERSION))
    return next((path.resolve().parent for path in fitting), None)


def _install_command(home: Path, version: int | None) -> list[str] | None:
    """Conda installs into the state folder, so it needs no consent. The system's package manager does."""
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        prefix = home / f"postgresql-{version or 'conda'}"
        package = f"postgresql={version}" if version else f"postgresql>={OLDEST_VERSION}"
        return [conda, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package]
    command = _system_command(version)
    if command and sys.stdin.isatty():
        answer = input(f"Postgres was not found. Run `{shlex.join(command)}`? [y/N] ")
        return command if answer.strip().lower() in ("y", "yes") else None
    return None


def _system_command(version: int | None) -> list[str] | None:
    sudo = ["sudo"] if geteuid() else []
    commands = {
        "apt-get": [*sudo, "apt-get", "install", "-y", f"postgresql-{version}" if version else "postgresql"],
        "dnf": [
            *sudo,
            "dnf",
            "install",
            "-y",
            f"postgresql{version or ''}-server",
            f"postgresql{version or ''}-contrib",
        ],
        "brew": ["brew", "install", f"postgresql@{version or 18}"],
    }
    return next((command for manager, command in commands.items() if shutil.which(manager)), None)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
