import re

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from pipelines.models import StoredPipeline
from tpipe_site.launcher.first_start import set_up_site
from tpipe_site.models import ApiKey


def test_credentials_that_could_not_be_shown_are_not_kept(db):
    def closed_terminal(text):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        set_up_site("http://site", closed_terminal)
    assert not ApiKey.objects.exists()

    shown = []
    set_up_site("http://site", shown.append)
    set_up_site("http://site", shown.append)
    (welcome,) = shown
    assert User.objects.get(username="admin").check_password(re.search(r"Password: +(\S+)", welcome)[1])


def test_what_commands_made_before_the_first_start_is_kept(db, tmp_path):
    own = tmp_path / "ask.yaml"
    own.write_text("name: ask\nsteps: [{name: mine, model: preview}]\n")
    call_command("apply", str(own))
    call_command("create_api_key", "first-key")
    pipelines = list(StoredPipeline.objects.values())
    set_up_site("http://site", print)
    assert list(StoredPipeline.objects.values()) == pipelines
    assert ApiKey.objects.count() == 2
