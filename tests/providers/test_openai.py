import pytest

from pipelines.engine.model import Usage
from pipelines.providers import OpenAIModel
from tests.support.fake_models import Fault, sse

CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}


def events(*payloads):
    return Fault.raw(b": still here\n\n" + sse(*payloads), "text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def test_ambient_openai_settings_never_reach_another_server(openai, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Team: ambient")
    openai.ask()
    assert "authorization" not in openai.sent.headers
    assert "ambient" not in str(openai.sent.headers)


def test_without_a_base_url_the_packages_own_variables_apply(openai, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", openai.server.url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert "OPENAI_API_KEY" in str(openai.failure(OpenAIModel("gpt-5")))
    monkeypatch.setenv("OPENAI_API_KEY", "usual-key")
    openai.ask(OpenAIModel("gpt-5"), max_tokens=9)
    assert openai.sent.headers["authorization"] == "Bearer usual-key"
    assert openai.sent.body["max_completion_tokens"] == 9
    assert "max_tokens" not in openai.sent.body


def test_plain_json_in_answer_to_a_stream_request_is_read(openai):
    openai.server.can_stream = False
    assert openai.ask() == ("Captain Ilse guards it.", "stop", Usage(5, 4))
    assert openai.sent.body["stream"] is True


def test_options_add_to_the_request_and_the_call_wins(openai):
    model = openai.model(options={"top_k": 5, "temperature": 1, "stream_options": None}, max_output_tokens=50)
    openai.ask(model, temperature=0)
    body = openai.sent.body
    assert (body["top_k"], body["temperature"], body["max_tokens"]) == (5, 0, 50)
    assert "stream_options" not in body


def test_an_option_chooses_the_name_of_the_output_limit(openai):
    openai.ask(openai.model(options={"max_completion_tokens": 500}), max_tokens=9)
    assert openai.sent.body["max_completion_tokens"] == 9
    assert "max_tokens" not in openai.sent.body


def test_fields_that_the_server_refuses_are_changed_once_and_for_all(openai):
    def fussy(call):
        if "max_tokens" in call.body:
            return Fault.error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return Fault.error(422, "Extra field: stream_options") if "stream_options" in call.body else "Fine."

    openai.server.answer = fussy
    model = openai.model()
    assert [openai.ask(model, max_tokens=9)[0] for _ in range(2)] == ["Fine.", "Fine."]
    assert len(openai.server.requests) == 4
    assert openai.sent.body["max_completion_tokens"] == 9


def test_a_refusal_that_no_change_mends_is_reported(openai):
    openai.server.answer = lambda call: Fault.error(400, "No stream_options, max_tokens or max_completion_tokens.")
    assert "HTTP 400" in str(openai.failure(max_tokens=9))
    assert len(openai.server.requests) == 2


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (CLOSED, True),
        (CLOSED | {"required": []}, False),
        (CLOSED | {"properties": {"a": {"type": "object"}}}, False),
        (CLOSED | {"properties": {"a": {"oneOf": [CLOSED]}}}, False),
        ({"type": "array", "items": CLOSED}, False),
    ],
)
def test_a_schema_is_strict_only_where_openai_would_accept_that(openai, schema, strict):
    openai.ask(json_schema=schema)
    described = {"name": "answer", "schema": schema, "strict": strict}
    assert openai.sent.body["response_format"] == {"type": "json_schema", "json_schema": described}


def test_reasoning_is_left_out_and_running_usage_is_counted_once(openai):
    parts = [
        delta(reasoning_content="Hm."),
        delta(content=[{"type": "text", "text": "Il"}]),
        delta("stop", content="se"),
    ]
    counted = [part | {"usage": {"prompt_tokens": 4, "completion_tokens": n}} for n, part in enumerate(parts, 1)]
    openai.server.script(events(*counted))
    chunks = list(openai.stream())
    assert "".join(chunk.text for chunk in chunks) == "Ilse"
    assert [chunk.usage for chunk in chunks if chunk.usage] == [Usage(4, 3)]


def test_a_models_refusal_is_a_filtered_answer(openai):
    openai.server.script(events(delta(refusal="I cannot."), delta("stop")))
    assert openai.ask()[:2] == ("I cannot.", "filtered")


@pytest.mark.parametrize(
    ("fault", "transient"),
    [
        (Fault.error(429, "Out of credit.", code="insufficient_quota"), False),
        (events({"error": {"message": "Out of credit.", "code": 402}}), False),
        (events({"error": {"message": "Out of credit.", "code": 502}}), True),
        (events({"error": {"message": "Upstream error", "metadata": {"raw": "Out of credit."}}}), True),
        (Fault.raw(b'{"error": "Out of credit."}'), True),
        (Fault.raw(b'{"detail": "Out of credit."}', status=403), False),
    ],
)
def test_servers_own_error_shapes_are_understood(openai, fault, transient):
    openai.server.script(fault)
    error = openai.failure()
    assert "Out of credit." in str(error)
    assert error.transient == transient


def test_a_redirect_is_reported_and_not_followed(openai):
    openai.server.script(Fault(307, headers={"Location": f"{openai.server.url}/elsewhere"}))
    assert "/v1/elsewhere" in str(openai.failure())
    assert len(openai.server.requests) == 1


def test_keep_alive_comments_do_not_put_off_the_timeout(openai):
    openai.server.script(Fault.pings_for_ever())
    assert "Timed out" in str(openai.failure(timeout=0.3))
    assert openai.sent.hung_up.wait(10)


def test_a_short_key_is_hidden_without_garbling_the_reason(openai, monkeypatch):
    monkeypatch.setenv("TPIPE_SECRET_KEY", "x")
    openai.server.script(Fault.error(401, "Key x has expired."))
    assert str(openai.failure(openai.model(api_key_env="TPIPE_SECRET_KEY"))) == "HTTP 401: Key [secret] has expired."
