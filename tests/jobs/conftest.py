import pytest

from contexts.storage.cache import page_cache
from tests.api.conftest import api, make_api  # noqa: F401
from tests.jobs.receiver import SECRET, Receiver
from tests.runs.conftest import hang, meanwhile, model, serve  # noqa: F401


@pytest.fixture
def database(transactional_db):
    yield
    # Emptying the tables also takes back the purges that this process has heard of.
    page_cache.cache_clear()


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("TPIPE_SECRET_APP", SECRET)
    with Receiver() as server:
        yield server
