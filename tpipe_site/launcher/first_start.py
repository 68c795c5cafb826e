"""What a new site needs before anyone can use it: an admin, an API key and an example."""

import io
import secrets
from collections.abc import Callable

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import transaction

from pipelines.models import StoredPipeline
from tpipe_site.models import ApiKey
from tpipe_site.postgres.connections import exclusively

WELCOME = """
First start. These are shown only once:

  Admin:     {url}/admin/
  Username:  admin
  Password:  {password}
  API key:   {key}

Try the example, which needs no model account:

  curl -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' \
-d '{{"input": "Who keeps the lighthouse?"}}' '{url}/api/v1/pipelines/ask/runs/?wait=30'
"""


def is_first_start() -> bool:
    return not User.objects.exists()


def set_up_site(url: str, announce: Callable[[str], None]) -> None:
    with exclusively("tpipe first start"), transaction.atomic():
        if not is_first_start():
            return
        password = secrets.token_hex(12)
        User.objects.create_superuser("admin", password=password)
        key = io.StringIO()
        # Commands may have been used before the first start. What they made is kept.
        name = f"first-key-{secrets.token_hex(3)}" if ApiKey.objects.filter(name="first-key").exists() else "first-key"
        call_command("create_api_key", name, scope=ApiKey.Scope.values, stdout=key)
        if not StoredPipeline.objects.filter(name="ask").exists():
            call_command("apply", str(settings.TPIPE_EXAMPLES / "starter"), stdout=io.StringIO())
        # Before the commit, so that a crash never leaves credentials that nobody has seen.
        announce(WELCOME.format(url=url, password=password, key=key.getvalue().strip()))
