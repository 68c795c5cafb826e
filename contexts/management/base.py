from typing import Any

from django.core.management.base import BaseCommand, CommandError

from contexts.access import Actor
from contexts.core.errors import ContextError

COMMAND = Actor("command")


class ContextCommand(BaseCommand):
    """Tells its user what was wrong with the input, without a traceback."""

    # The checks import every view, and have no bearing on a command.
    requires_system_checks: list[str] = []

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except ContextError as error:
            raise CommandError(str(error)) from error
