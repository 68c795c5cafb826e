from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.management.base import BaseCommand

from tpipe_site.launcher import up


class Command(BaseCommand):
    """For `tpipe help` and `django-admin`. `tpipe up` goes straight to the launcher."""

    help = up.HELP
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        up.add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        up.up(Namespace(**options))
