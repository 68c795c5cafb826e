import pytest

from tests.support.fake_models import FakeBedrock, FakeOpenAI
from tests.support.stack import Stack

ANSWER = "Captain Ilse guards it."


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("streams"), {"TPIPE_LEASE_SECONDS": "3"}) as stack:
        yield stack.up()


def served(stack, server, provider, **fields):
    with server:
        fields |= {"name": provider, "provider": provider, "model_id": "m", "base_url": server.url}
        if stack.api("PUT", f"models/{provider}/", fields).status == 404:
            assert stack.api("POST", "models/", fields).status == 201
        yield server


@pytest.fixture(name="openai")
def openai_server(stack):
    yield from served(stack, FakeOpenAI(ANSWER), "openai")


@pytest.fixture
def bedrock(stack):
    yield from served(stack, FakeBedrock(ANSWER), "bedrock", region="us-east-1")
