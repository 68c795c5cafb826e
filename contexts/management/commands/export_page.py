from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from contexts.management.base import COMMAND, ContextCommand
from contexts.services.transfer import EXPORT_FORMATS, export_page


class Command(ContextCommand):
    help = "Export a page, to standard output or to a file."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("key", help="the page")
        parser.add_argument("--as", "--format", dest="format", choices=EXPORT_FORMATS, default="json")
        parser.add_argument("-o", "--output", type=Path, metavar="FILE")

    def handle(self, *, key: str, format: str, output: Path | None, **options: Any) -> None:
        content = export_page(key, format, actor=COMMAND).content
        if output:
            try:
                output.write_bytes(content)
            except OSError as error:
                raise CommandError(f"Cannot write {output}: {error.strerror}.") from error
        elif hasattr(self.stdout, "buffer"):
            # As bytes, so that the terminal's encoding cannot change the file.
            self.stdout.buffer.write(content)
        else:
            self.stdout.write(content.decode(), ending="")
