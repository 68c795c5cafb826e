from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from tpipe_site.backups import restore


class Command(BaseCommand):
    help = "Load a file made by `backup`, all of it or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--overwrite", "--force", action="store_true", help="Replace whatever the database holds.")

    def handle(self, *args: Any, file: Path, overwrite: bool, **options: Any) -> None:
        try:
            restore(file, overwrite=overwrite)
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
        self.stdout.write(f"Restored {file}.")
