import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from swarm.diagnose import judge_recording
from swarm.record import Attempt, RunInfo, RunWriter, open_run
from swarm.wire import Exchange, assemble
from swarm.wire.redaction import redact_exchange, redact_text
from swarm.wire.secrets import secrets_in, secrets_in_url, take_secrets
from tests.support.server import event

KEY = 'sk-Zq8/w+T3"k=&9 é\\x41'


def stored(folder, request, response, secrets=(), status=200, generated=None):
    exchange = Exchange(api="chat", request=json.dumps(request).encode(), response=response, status=status)
    with RunWriter(folder, RunInfo(model="kimi-k2")) as writer:
        writer.add(Attempt(reply=assemble(exchange), generated=generated), exchange, secrets=secrets)
    (judged,) = judge_recording(open_run(folder))
    return exchange, judged


def calling(text, size=3):
    """A streamed call that writes `text`, and its raw output."""
    arguments = json.dumps({"text": text})
    first = {"index": 0, "id": "functions.Write:0", "type": "function", "function": {"name": "Write"}}
    rest = [{"index": 0, "function": {"arguments": arguments[i : i + size]}} for i in range(0, len(arguments), size)]
    choices = [{"index": 0, "delta": {"tool_calls": [call]}, "token_ids": [4711]} for call in (first, *rest)]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls"})
    events = [event({"choices": [], "prompt_token_ids": [4712, 4713]}), *(event({"choices": [c]}) for c in choices)]
    call = f"<|tool_call_begin|>functions.Write:0<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
    raw = f"</think><|tool_calls_section_begin|>{call}<|tool_calls_section_end|><|im_end|>"
    return b"".join(events) + b"data: [DONE]\n\n", raw


def test_headers_and_query_give_their_secrets_and_no_settings():
    headers = {
        "Authorization": "Bearer abc",
        "Proxy-Authorization": "Basic " + base64.b64encode(b"me:open sesame").decode(),
        "Cookie": "theme=dark; tz=Europe/Berlin; sid=monkey; _x=9f8e%2F7d6c5b",
        "x-litellm-api-key": "Bearer lite",
        "X-Goog-Api-Key": "goog",
        "Ocp-Apim-Subscription-Key": "azure",
        "CF-Access-Client-Secret": "flare",
        "Idempotency-Key": "once",
        "Content-Type": "application/json",
    }
    found = set(secrets_in(headers.items(), [("key", "query"), ("api-version", "2024-01-01")]))
    assert found >= {"abc", "open sesame", "monkey", "9f8e/7d6c5b", "lite", "goog", "azure", "flare", "query"}
    assert not found & {"dark", "Europe/Berlin", "once", "application/json", "2024-01-01"}


@pytest.mark.parametrize(
    ("url", "secrets"),
    [
        ("http://me:p%40ss@host/v1", {"p%40ss", "p@ss"}),
        ("http://me:p@ss@host", {"p@ss"}),
        ("http://only@host:80/v1?api-version=2024-01-01&code=Zk39dkw0", {"only", "Zk39dkw0"}),
        ("http://only:@host/a@b", {"only"}),
        ("http://host:80/a@b", set()),
    ],
)
def test_a_url_gives_its_secrets(url, secrets):
    assert set(secrets_in_url(url)) == secrets


def test_secret_fields_of_a_body_are_blanked_and_the_evidence_is_not(tmp_path):
    schema = {"properties": {"api_key": {"default": "abc"}, "headers": {"const": "x"}}}
    evidence = {
        "messages": [{"role": "user", "content": "abc as application/json \ud83d", "api_key": "mine"}],
        "prompt_cache_key": "session-81726354",
    }
    mcp = {"type": "mcp", "authorization": "tok-1a2b3c4d", "server_url": "https://mcp.test/?token=tok-5e6f"}
    mcp["headers"] = {"X-Team": "tok-7g8h9i0j", "Accept": "application/json"}
    request = evidence | {
        "api_key": "abc",
        "tools": [{"type": "function", "name": "f", "parameters": schema}, mcp],
        "mcp_servers": [{"authorization_token": "tok-k1l2m3"}],
        "extra_body": {"aws_secret_access_key": "tok-n4o5p6"},
    }
    echo = json.dumps({"error": {"message": "no", "request": request}}).encode()
    kept = stored(tmp_path, request, echo, status=400)[1].attempt.exchange()
    assert b"tok-" not in kept.request + kept.response
    body = json.loads(kept.request)
    assert (body["api_key"], body["tools"][0]) == ("[redacted]", request["tools"][0])
    assert {name: body[name] for name in evidence} == evidence


def test_a_broken_body_loses_its_secret_fields_too():
    assert take_secrets(b'{"api_key": "abc", "messages": [') == (b'{"api_key": "[redacted]", "messages": [', ("abc",))


def in_json(text, **options):
    return json.dumps(text, **options)[1:-1]


@pytest.mark.parametrize(
    "spelled",
    [
        *(KEY, quote(KEY), quote_plus(KEY), quote(quote(KEY, safe="")), html.escape(KEY)),
        *(in_json(KEY), in_json(in_json(KEY)), in_json(KEY, ensure_ascii=False).replace("/", r"\/")),
        in_json(KEY).replace("&", r"\u0026").replace("=", r"\u003D"),
    ],
)
def test_a_key_is_removed_however_it_is_escaped(spelled):
    assert redact_text(f"got {spelled}.", [KEY]) == "got [redacted]."


@pytest.mark.parametrize("key", ["abc", "k9z", "swordfish", "sk-1234", "4711", "EMPTY"])
def test_an_error_loses_a_short_bearer(tmp_path, key):
    error = event({"error": {"message": f"Bearer {key} is wrong", "code": 4711}})
    reply = stored(tmp_path, {}, error, (key,))[1].attempt.reply
    assert "Bearer [redacted] is wrong" in reply.error


@pytest.mark.parametrize(
    "key", ["anything", "EMPTY", "ollama", "not-needed", "sk-no-key-required", "lm-studio", "token-abc123", "x", "none"]
)
def test_a_placeholder_changes_nothing(tmp_path, key):
    text = f"Say {key}, with api_key='{key}' or Bearer {key}"
    response, raw = calling(text)
    sent, judged = stored(tmp_path, {"messages": [{"content": text}]}, response, (key,), generated=raw)
    assert (judged.attempt.exchange(), judged.attempt.generated, judged.verdict.symptom) == (sent, raw, "ok")


@pytest.mark.parametrize("key", ["sk-Zq8/wT3k9x41", "hunter2", "correct-horse-battery", "swordfish"])
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_a_key_that_the_model_repeats_is_in_neither_deltas_nor_token_ids(tmp_path, key, size):
    response, raw = calling(f"KEY={key}\n", size)
    judged = stored(tmp_path, {"messages": [{"content": f"KEY={key}"}]}, response, (key,), generated=raw)[1]
    kept = judged.attempt.exchange()
    assert json.loads(judged.attempt.reply.calls[0].arguments) == {"text": "KEY=[redacted]\n"}
    assert key not in kept.request.decode() + judged.attempt.generated
    assert b"471" not in kept.response
    assert judged.verdict.symptom == "ok"


def test_a_reply_that_was_redacted_before_still_loses_the_key_in_its_deltas():
    key, marked = "sk-Zq8wT3k9x41", Exchange(api="chat", request=b"{}", response=calling("[redacted]")[0], status=200)
    raw = Exchange(api="chat", request=b"{}", response=calling(key)[0], status=200)
    clean, _ = redact_exchange(raw, assemble(marked), (key,))
    assert (assemble(clean).calls, b"471" in clean.response) == (assemble(marked).calls, False)
    assert redact_exchange(marked, assemble(marked), (key,))[0] == marked


def test_the_secrets_of_one_attempt_do_not_touch_the_next(tmp_path):
    exchange = Exchange(api="chat", request=b'{"messages": ["some-project-name"]}')
    with RunWriter(tmp_path, RunInfo()) as writer:
        for secrets in (("some-project-name",), ()):
            writer.add(Attempt(reply=assemble(exchange)), exchange, secrets=secrets)
    first, second = (attempt.exchange().request for attempt in open_run(tmp_path).attempts())
    assert (first, second) == (b'{"messages": ["[redacted]"]}', exchange.request)
