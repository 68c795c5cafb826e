"""The `tpipe` command, which is also `manage.py`."""

import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError

from tpipe_site.errors import SetupError


def main() -> None:
    try:
        execute_from_command_line()
    except (SetupError, ImproperlyConfigured, OperationalError) as error:
        if "--traceback" in sys.argv:
            raise
        sys.exit(f"Error: {error}")
