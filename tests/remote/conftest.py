import subprocess
import sys
import textwrap

import pytest

from contexts import bank
from contexts.bank import ContextBank
from tests.support.stack import PATIENCE_SECONDS, Stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("remote")) as stack:
        yield stack.up()


@pytest.fixture
def connected(stack):
    ContextBank.connect(stack.url, stack.api_key)
    yield
    ContextBank.disconnect()


@pytest.fixture
def remote(own_process_state, connected, monkeypatch):
    """This process, as if it had no database."""
    with monkeypatch.context() as patch:
        patch.setattr(bank, "_has_database", lambda: False)
        yield


@pytest.fixture
def program(stack):
    """Run Python that knows only the server's address and a key, and return what it printed."""

    def run(code):
        code = textwrap.dedent(code) + "\nimport sys; assert 'django' not in sys.modules"
        env = {"PYTHONPATH": stack.env["PYTHONPATH"], "TPIPE_REMOTE_URL": stack.url, "TPIPE_API_KEY": stack.api_key}
        return subprocess.check_output([sys.executable, "-c", code], env=env, text=True, timeout=PATIENCE_SECONDS)

    return run
