from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from contexts.core.json_io import parse_json
from contexts.management.base import COMMAND, ContextCommand
from pipelines.runs import run_now


class Command(ContextCommand):
    help = "Run a stored pipeline and print its output. It needs no worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument("text", nargs="?", default="")
        parser.add_argument("--var", action="append", default=[], metavar="NAME=VALUE", help="a variable; repeatable")
        parser.add_argument("--vars", default="{}", metavar="JSON", help="variables, as a JSON object")

    def handle(self, *args: Any, name: str, text: str, var: list[str], vars: str, **options: Any) -> None:
        given = parse_json(vars)
        if not isinstance(given, dict) or any("=" not in pair for pair in var):
            raise CommandError("Give variables as --var NAME=VALUE, or as a JSON object with --vars.")
        try:
            run = run_now(name, text, given | dict(pair.split("=", 1) for pair in var), actor=COMMAND)
        except KeyboardInterrupt:
            raise CommandError("Interrupted. The run was cancelled, unless it had just ended.") from None
        if run.output is None:
            raise CommandError(f"Run {run.pk} {run.status}: {run.error}")
        self.stdout.write(run.output)
