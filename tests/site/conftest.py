import pytest

from tests.support.stack import Stack


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path / "with a space") as stack:
        yield stack


@pytest.fixture
def ask():
    """Run the example pipeline, which takes the web server, the database, the broker and a worker."""

    def ask(stack):
        response = stack.api("POST", "pipelines/ask/runs/?wait=60", {"input": "Who keeps the lighthouse?"})
        assert response.json["status"] == "succeeded", response.body

    return ask
