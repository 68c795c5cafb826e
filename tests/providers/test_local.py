import pytest

from pipelines.engine.model import Chunk, Message, ModelRequest, Usage
from pipelines.providers import FunctionModel, PreviewModel

REQUEST = ModelRequest("Be brief.", (Message("user", "Who?"),))


def chunks(model):
    return list(model.stream(REQUEST, timeout=1))


async def later(request):
    return "Ilse."


async def later_in_parts(request):
    yield "Il"
    yield "se."


@pytest.mark.parametrize("fn", [lambda request: "Ilse.", lambda request: ["Il", Chunk("se.")], later, later_in_parts])
def test_every_kind_of_function_gives_a_whole_answer(fn):
    answer = chunks(FunctionModel(fn))
    assert "".join(chunk.text for chunk in answer) == "Ilse."
    assert answer[-1].finish == "stop"


def test_a_functions_own_finish_and_usage_stand():
    cut = Chunk("Il", "length", Usage(3, 1))
    assert chunks(FunctionModel(lambda request: [cut])) == [cut]


@pytest.mark.parametrize("answer", [None, {"name": "Ilse"}, [5]])
def test_an_answer_that_is_not_text_is_refused(answer):
    with pytest.raises(TypeError, match="strings or chunks"):
        chunks(FunctionModel(lambda request: answer))


def test_preview_answers_with_the_prompt():
    assert chunks(PreviewModel()) == [Chunk("Be brief.\n\nWho?", "stop")]
