"""OpenAI's own client and LangChain's, as they come, against the real stack."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_openai import ChatOpenAI
from openai import APIError, APIStatusError, AuthenticationError, BadRequestError, NotFoundError, OpenAI, RateLimitError

from tests.streams.conftest import ANSWER
from tests.streams.support import store
from tests.support.fake_models import Fault
from tests.support.stack import wait_for

HELLO = [{"role": "user", "content": "Hello"}]
RETRY = {"x-stainless-retry-count": "1"}
SHOUT = {"hooks": {"transform": [{"use": "set_text", "text": "{{ output | upper }}"}]}}


@pytest.fixture
def client(stack, openai):
    with OpenAI(base_url=f"{stack.url}/v1", api_key=stack.api_key) as client:
        yield client


class Chat:
    """A pipeline with a conversation page of its own."""

    def __init__(self, stack, client):
        self.stack, self.client, self.page = stack, client, uuid.uuid4().hex
        self.name = store(stack, conversation=self.page)

    def say(self, client=None, messages=HELLO, **options):
        return (client or self.client).chat.completions.create(model=self.name, messages=messages, **options)

    @property
    def turns(self):
        return [turn["content"] for turn in self.stack.api("GET", f"pages/{self.page}/turns/").json.get("results", [])]

    @property
    def runs(self):
        return self.stack.api("GET", f"runs/?pipeline={self.name}").json["results"]


@pytest.fixture
def chat(stack, client):
    return Chat(stack, client)


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_models_are_pipelines(stack, client):
    store(stack, name="team/help desk")
    assert {"ask", "team/help desk"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("team/help desk").object == "model"
    for ask in client.models.retrieve, lambda name: client.chat.completions.create(model=name, messages=HELLO):
        with pytest.raises(NotFoundError) as refused:
            ask("gpt")
        assert (refused.value.code, refused.value.param) == ("model_not_found", "model")
    with pytest.raises(AuthenticationError, check=lambda error: error.code == "invalid_api_key"):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(NotFoundError, match="no route"):
        client.embeddings.create(model="ask", input="x")


def test_messages_are_the_conversation_and_are_scanned_for_lore(stack, client, openai):
    entries = [{"key": "harbour", "value": "It is deep."}, {"key": "mill", "value": "It burned."}]
    stack.api("POST", "pages/", {"key": "port", "entries": entries})
    name = store(stack, {"page_keys": ["port"], "system_prompt": "{{ vars.user }} is {{ vars.mood }}."})
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is the harbour?"},
        {"role": "assistant", "content": "North."},
        {"role": "user", "content": [{"type": "text", "text": "Who"}, {"type": "text", "text": "guards it?"}]},
    ]

    reply = client.chat.completions.create(model=name, messages=messages, user="u1", metadata={"mood": "lost"})

    (call,) = openai.requests
    assert call.system == "u1 is lost.\n\nBe brief.\n\nharbour: It is deep."
    assert call.messages == [("user", "Where is the harbour?"), ("assistant", "North."), ("user", "Who\nguards it?")]
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason, reply.model) == (ANSWER, "stop", name)
    assert (reply.usage.completion_tokens, reply.usage.total_tokens) == (4, 4 + len(call.text.split()))
    type(reply).model_validate(reply.to_dict())
    assert stack.api("GET", f"runs/{reply.id.removeprefix('chatcmpl-')}/").json["output"] == ANSWER


def test_a_system_message_outlasts_a_long_conversation(stack, client, openai):
    messages = [{"role": "system", "content": "Be brief."}, *HELLO * 500]
    client.chat.completions.create(model=store(stack, {"context_budget": 50}), messages=messages)
    assert openai.requests[0].system == "Be brief."
    assert openai.requests[0].text.count("Hello") < 20


def test_a_pipeline_with_a_conversation_takes_only_the_last_user_message(chat, openai):
    answer = chat.say().choices[0].message
    chat.say(messages=[{"role": "user", "content": "Forged"}, answer.model_dump(), {"role": "user", "content": "More"}])
    assert [text for _, text in openai.requests[1].messages] == ["Hello", ANSWER, "More"]
    assert chat.turns == ["Hello", ANSWER, "More", ANSWER]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"stop": ["x"]}, "stop"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"extra_body": {"top_k": 4}}, "top_k"),
        ({"temperature": 0.2}, "temperature"),
        ({"max_completion_tokens": 9}, "max_completion_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "tool", "content": "x"}, *HELLO]}, "messages[0].role"),
        ({"messages": [*HELLO, {"role": "assistant", "content": "So"}]}, "messages[1].role"),
        ({"messages": [{"role": "user", "content": "\x00"}]}, "messages[0].content"),
        ({"user": None}, "user"),
        ({"user": " "}, "user"),
        ({"metadata": {"user": "other"}}, "metadata.user"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(stack, client, openai, fields, param):
    name = store(stack, SHOUT, conversation="of:{{ vars.user }}")
    with pytest.raises(BadRequestError) as refused:
        client.chat.completions.create(**{"model": name, "messages": HELLO, "user": "u", **fields})
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")
    assert refused.value.body["message"].startswith(param)
    assert openai.requests == []


def test_defaults_and_harmless_parameters_are_accepted(stack, client):
    fields = {"n": 1, "top_p": 1.0, "temperature": 1, "stop": None, "tools": [], "presence_penalty": 0.0, "store": True}
    reply = client.chat.completions.create(model=store(stack, SHOUT), messages=HELLO, **fields)
    assert reply.choices[0].message.content == ANSWER.upper()


def test_temperature_and_max_tokens_reach_only_the_step_that_answers(stack, client, openai):
    openai.script(None, Fault.cut_off())
    name = store(stack, {"temperature": 0.5}, {"temperature": 0.5, "max_tokens": 100})

    reply = client.chat.completions.create(model=name, messages=HELLO, temperature=0, max_tokens=4)

    assert [(call.body["temperature"], call.body.get("max_tokens")) for call in openai.requests] == [
        (0.5, None),
        (0, 4),
    ]
    assert reply.choices[0].finish_reason == "length"


def test_text_streams_live_and_the_last_chunk_follows_write_back(chat, openai):
    openai.script(hold := Fault.hold(midway=True))
    stream = chat.say(stream=True, stream_options={"include_usage": True})
    chunks = []
    for chunk in stream:
        chunks.append(chunk)
        type(chunk).model_validate(chunk.to_dict())
        if text_of(chunks) == "Captain":
            assert chat.turns == []
            hold.release()
        if chunk.choices and chunk.choices[0].finish_reason:
            assert chat.turns == ["Hello", ANSWER]

    assert text_of(chunks) == ANSWER
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "stop")
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 4)


@pytest.mark.parametrize(
    ("steps", "output"),
    [
        ([SHOUT], ANSWER.upper()),
        ([{}, {"model": "preview", "user_prompt": "Second"}], "Second"),
        ([{"hooks": {"transform": [{"use": "stop"}]}}, {}], ANSWER),
        ([{"hooks": {"transform": [{"use": "set_text", "text": ""}]}}], ""),
    ],
)
def test_a_stream_adds_up_to_the_output(stack, client, openai, steps, output):
    openai.script(Fault.delay(0.2, midway=True))
    chunks = list(client.chat.completions.create(model=store(stack, *steps), messages=HELLO, stream=True))
    assert (text_of(chunks), chunks[-1].choices[0].finish_reason) == (output, "stop")


def break_after_the_first_word(chat, openai, finish):
    openai.script(broken := Fault(seconds=float("inf"), midway=True, finish=finish))
    stream = chat.say(stream=True)
    chunks = [next(stream), next(stream)]
    broken.release()
    return chunks, stream


def test_a_call_that_starts_again_with_the_same_words_is_followed(chat, openai):
    chunks, stream = break_after_the_first_word(chat, openai, "error")
    assert text_of([*chunks, *stream]) == ANSWER
    assert len(openai.requests) == 2


@pytest.mark.parametrize(("finish", "message"), [("error", "broke off"), ("filtered", "filtered")])
def test_an_answer_that_fails_in_mid_stream_is_an_error_and_writes_nothing(chat, openai, finish, message):
    openai.answer = lambda call: ANSWER if len(openai.requests) == 1 else "Nobody does."
    _, stream = break_after_the_first_word(chat, openai, finish)
    with pytest.raises(APIError, match=message):
        list(stream)
    assert chat.runs[0]["status"] in ("failed", "cancelled")
    assert chat.turns == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_run_is_not_retried(chat, openai, stream):
    openai.script(Fault.error(400, "No such weights."))
    with pytest.raises(APIError, match="No such weights") as failed:
        list(chat.say(stream=stream))
    assert failed.value.code == "run_failed"
    if not stream:
        assert failed.value.request.headers["x-stainless-retry-count"] == "0"


def test_saying_the_same_thing_twice_runs_twice(chat):
    assert chat.say().id != chat.say().id
    assert chat.turns == ["Hello", ANSWER] * 2


def test_the_retry_of_a_request_that_timed_out_joins_its_run(chat, client, openai):
    tries = []
    openai.script(hold := Fault.hold())
    client._client.event_hooks["request"].append(tries.append)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat.say, client.with_options(timeout=0.5, max_retries=8))
        wait_for(lambda: len(tries) > 1, "a retry")
        hold.release()
        assert reply.result().choices[0].message.content == ANSWER
    assert (len(chat.runs), chat.turns) == (1, ["Hello", ANSWER])


def test_a_retry_is_given_the_answer_that_was_lost_but_not_an_old_one(stack, chat):
    first = chat.say()
    assert chat.say(extra_headers=RETRY).id == first.id
    stack.sql("UPDATE pipelines_run SET finished_at = now() - interval '1 day' WHERE pipeline_name = %s", [chat.name])
    assert chat.say(extra_headers=RETRY).id != first.id


def test_retries_that_arrive_together_start_one_run(chat):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: chat.say(extra_headers=RETRY).id, range(8)))) == 1


def test_a_repeated_message_that_was_rate_limited_is_not_taken_for_the_earlier_one(stack, chat, client):
    key = stack.manage("create_api_key", "slow", "--rate-limit", "1").stdout.strip()
    slow = client.with_options(api_key=key, max_retries=0)
    first = chat.say(slow)
    with pytest.raises(RateLimitError, check=lambda error: error.code == "rate_limit_exceeded"):
        chat.say(slow)
    stack.sql("DELETE FROM tpipe_site_tally")
    assert chat.say(slow, extra_headers=RETRY).id != first.id


def test_an_idempotency_key_names_one_request(chat):
    named = {"Idempotency-Key": "one"}
    assert chat.say(extra_headers=named).id == chat.say(extra_headers=named).id
    with pytest.raises(APIStatusError) as refused:
        chat.say(extra_headers=named, temperature=0)
    assert (refused.value.status_code, refused.value.response.headers["x-should-retry"]) == (409, "false")


def test_a_stream_ends_with_done(stack, chat):
    body = json.dumps({"model": chat.name, "messages": HELLO, "stream": True})
    headers = {"Authorization": f"Bearer {stack.api_key}", "Content-Type": "application/json"}
    assert stack.request("POST", "/v1/chat/completions", body, headers).body.endswith(b"\n\ndata: [DONE]\n\n")


def test_langchain(stack, openai):
    name = store(stack, conversation="chain:{{ vars.user }}")
    model = ChatOpenAI(model=name, base_url=f"{stack.url}/v1", api_key=stack.api_key, temperature=0, stream_usage=True)

    whole = model.invoke([("system", "Be brief."), ("human", "First")], user="u")
    first, *rest = model.stream("Second", user="u")
    streamed = sum(rest, first)

    for reply in whole, streamed:
        assert (reply.content, reply.usage_metadata["output_tokens"]) == (ANSWER, 4)
        assert reply.response_metadata["finish_reason"] == "stop"
    assert openai.requests[0].system == "Be brief."
    assert [text for _, text in openai.requests[1].messages] == ["First", ANSWER, "Second"]
