import pytest

from pipelines.engine import Pipe
from pipelines.engine.errors import PipelineError
from pipelines.providers import BedrockPipe, OpenAIPipe
from tests.support.fake_models import Fault


def test_a_bedrock_pipe_calls_what_its_setters_chose(bedrock):
    pipe = BedrockPipe().set_model("amazon.nova-lite-v1:0").set_region("eu-west-1").set_base_url(bedrock.server.url)
    assert pipe.execute("Who guards it?").text == "Captain Ilse guards it."
    assert bedrock.sent.model == "amazon.nova-lite-v1:0"
    assert "/eu-west-1/" in bedrock.sent.headers["authorization"]


def test_an_openai_pipe_calls_what_its_setters_chose(openai):
    pipe = OpenAIPipe(options={"seed": 1}).set_base_url(openai.server.url).set_model("small")
    assert pipe.execute("Who guards it?").text == "Captain Ilse guards it."
    assert (openai.sent.model, openai.sent.body["seed"]) == ("small", 1)


def test_the_context_size_follows_the_model_unless_it_was_given():
    assert OpenAIPipe("gpt-4o").set_model("small").model.context_size == 8192
    assert OpenAIPipe(context_size=900).set_model("gpt-4o").model.context_size == 900


def test_a_pipe_with_no_model_says_what_to_do(openai):
    with pytest.raises(PipelineError, match="set_model"):
        OpenAIPipe(base_url=openai.server.url).execute("Hello")


def test_a_broken_stream_is_asked_again_and_leaves_nothing_in_the_answer(provider):
    provider.server.script(Fault.ends_early())
    assert Pipe(provider.model()).execute("Who guards it?").text == "Captain Ilse guards it."
    assert len(provider.server.requests) == 2
