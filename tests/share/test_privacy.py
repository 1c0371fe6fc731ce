"""No planted word reaches a bundle, and what a maintainer needs does."""

import json
import re
from random import Random

import pytest

from swarm.diagnose import judge_recording
from swarm.diagnose.calls import undelivered
from swarm.formats import FORMATS, reader_of
from swarm.importers.detect import open_recordings
from swarm.record import Attempt, Delivery, RunInfo, RunWriter
from swarm.share import allowed
from swarm.share.leftovers import leftovers, telling_words
from swarm.share.origin import public_model
from swarm.share.sharing import share
from swarm.wire import Exchange, ReceivedCall, Reply, sse
from tests.share.planted import Canaries, plant, unpacked

APIS = pytest.mark.parametrize("api", ["chat", "responses", "messages"])
MODES = pytest.mark.parametrize("stream", [True, False], ids=["stream", "unary"])


def only_attempt(path):
    (judged,) = (judged for recording in open_recordings(path) for judged in judge_recording(recording))
    return judged


def shared(folder, seed=0):
    outcome = share(open_recordings(folder), folder / "bundle.zip", random=Random(seed))
    assert outcome.left_out == []
    return only_attempt(folder / "bundle.zip")


def all_text(folder, judged):
    """The unpacked files and their names, and the texts that deltas add up to."""
    files, reply = unpacked(folder / "bundle.zip"), judged.attempt.reply
    joined = [reply.reasoning, reply.text, *(call.arguments for call in reply.calls)]
    return "\n".join([*files, *(content.decode() for content in files.values()), *joined])


@APIS
@MODES
@pytest.mark.parametrize("seed", range(6))
def test_no_canary_survives_and_the_verdict_does(tmp_path, api, stream, seed):
    canaries = plant(tmp_path, seed, api, stream)
    original = only_attempt(tmp_path).attempt.exchange()
    assert len(canaries.found_in((original.request + original.response).decode())) > 60

    judged = shared(tmp_path, seed)

    assert (judged.verdict.symptom, judged.verdict.cause) == ("lost_call", "parser_dropped")
    assert canaries.found_in(all_text(tmp_path, judged)) == []


@pytest.mark.parametrize("family", FORMATS)
def test_in_every_format_the_raw_output_still_agrees_with_the_call_that_arrived(tmp_path, family):
    canaries = plant(tmp_path, len(family), "chat", True, family)
    judged = shared(tmp_path)
    written, arrived = reader_of(FORMATS[family]).read(judged.attempt.generated).calls, judged.attempt.reply.calls

    assert (judged.verdict.symptom, judged.verdict.cause) == ("lost_call", "parser_dropped")
    assert undelivered(written, arrived) == list(written[1:]) != []
    assert canaries.found_in(all_text(tmp_path, judged)) == []


@APIS
def test_a_stream_keeps_its_events_and_their_cuts(tmp_path, api):
    def cuts(judged):
        events = b"\n".join(sse.payloads(judged.attempt.exchange().response)).decode()
        pieces = re.findall(r'"(?:reasoning|arguments|delta|thinking|partial_json)": ?("(?:[^"\\]|\\.)*")', events)
        return events.count("\n"), [len(json.loads(piece)) for piece in pieces], judged.attempt.reply.delta_sizes

    plant(tmp_path, 1, api, stream=True)
    before = cuts(only_attempt(tmp_path))
    assert len(before[1]) > 30
    assert cuts(shared(tmp_path)) == before


def test_the_request_keeps_its_structure(tmp_path):
    plant(tmp_path, 2, "chat", stream=False)
    judged = shared(tmp_path)
    request, call = json.loads(judged.attempt.exchange().request), judged.attempt.reply.calls[0]
    schema = request["tools"][0]["function"]["parameters"]

    assert [message["role"] for message in request["messages"]] == ["system", "user", "assistant", "tool"]
    assert request["messages"][2]["tool_calls"][0]["id"] == f"functions_{call.name}_0"
    assert request["messages"][3]["tool_call_id"] == f"functions_{call.name}_0"
    assert (request["model"], request["temperature"]) == ("Kimi-K2-x", 0.6)
    assert request["chat_template_kwargs"] == {"enable_thinking": True}
    assert schema["required"] == [next(iter(json.loads(call.arguments)))]
    assert [f"#/$defs/{name}" for name in schema["$defs"]] == [list(schema["properties"].values())[2]["$ref"]]
    assert judged.attempt.reply.token_ids == judged.attempt.reply.prompt_token_ids == [-1, -1, -1]


def record(folder, request, response, **exchange):
    with RunWriter(folder / "run", RunInfo(kind="proxy")) as writer:
        fields = {"api": "chat", "status": 200} | exchange
        writer.add(Attempt(reply=Reply()), Exchange(request=request.encode(), response=response.encode(), **fields))


def test_a_public_prompt_or_file_is_no_key_to_the_conversation(tmp_path):
    history = [{"role": role, "content": "merger"} for role in ("system", "user", "tool", "tool", "assistant")]
    reply = {"choices": [{"message": {"reasoning": "merger"}, "finish_reason": "stop"}]}
    record(tmp_path, json.dumps({"messages": history}), json.dumps(reply))
    attempt = shared(tmp_path).attempt
    system, user, first, second, assistant = (m["content"] for m in json.loads(attempt.exchange().request)["messages"])

    assert user == assistant == attempt.reply.reasoning
    assert len({system, user, first, second}) == 4


def test_two_bundles_of_one_record_share_no_stand_in(tmp_path):
    plant(tmp_path, 3, "chat", stream=False)
    for name in ("first.zip", "second.zip"):
        share(open_recordings(tmp_path), tmp_path / name)
    first, second = (only_attempt(tmp_path / name).attempt.reply.reasoning for name in ("first.zip", "second.zip"))
    assert not set(re.findall(r"\w{8,}", first)) & set(re.findall(r"\w{8,}", second))


@pytest.mark.parametrize(
    ("body", "exchange", "symptom"),
    [
        ('{"error": {"message": "bad: WORD", "param": "WORD", "WORD": 1, "code": 400}}', {"status": 400}, "http_error"),
        ('{"detail": [{"input": {"content": "WORD"}, "loc": ["WORD"]}]}', {"status": 422}, "http_error"),
        ("<html>WORD is down at NUMBER</html>", {"status": 502}, "http_error"),
        ('["WORD"]', {}, "http_error"),
        ("", {"status": None, "fault": "cannot connect to WORD:NUMBER"}, "http_error"),
        ('event: WORD\nid: WORD\ndata: {"choices": [], "prompt_token_ids": [NUMBER, NUMBER', {}, "cut"),
        ('data: {"choices": []}\n\nerror: {"message": "WORD"}\n\n', {}, "http_error"),
        ('data: {"choices": [{"delta":\r\ndata: {"reasoning": "WORD"}, "finish_reason": "stop"}]}', {}, "think_only"),
        ('{"message": {"thinking": "WORD"}, "done": false}\n{"message": {}, "done": true}', {}, "think_only"),
        ('{"choices": [{"message": {"reasoning": "\\ud83d WORD"}, "finish_reason": "WORD"}]}', {}, "think_only"),
        ('{"choices": [{"text": "WORD", "finish_reason": "length"}]}', {"api": "completions"}, "truncated"),
    ],
)
@pytest.mark.parametrize("request_body", ['{"prompt": [NUMBER], "suffix": "WORD"}', '{"messages": ["WORD", NUMBER'])
def test_errors_and_damaged_bodies_keep_nothing(tmp_path, request_body, body, exchange, symptom):
    def fill(text):
        return re.sub("WORD|NUMBER", lambda slot: c.word() if slot[0] == "WORD" else str(c.number()), text)

    c = Canaries(4)
    record(tmp_path, fill(request_body), fill(body), **exchange | {"fault": fill(exchange.get("fault", "")) or None})
    judged = shared(tmp_path)

    assert judged.verdict.symptom == symptom
    assert c.found_in(all_text(tmp_path, judged)) == []


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("moonshotai/Kimi-K2.7-Code", "moonshotai/Kimi-K2.7-Code"),
        ("swarm-lab/kimi-k2", "swarm-lab/kimi-k2"),
        ("/home/ada/hub/models--Qwen--Qwen3-30B-A3B-FP8/snapshots/0a1b2c", "Qwen/Qwen3-30B-A3B-FP8"),
        (r"C:\Users\ada\gpt-oss-20b.gguf", "gpt-oss-20b.gguf"),
        ("acme/payroll-GLM-4.6", "x-GLM-4.6"),
        ("acmekimi", "kimi-k2"),
        ("acme/payroll", "x"),
    ],
)
def test_a_models_name_keeps_its_family_alone(name, public):
    assert public_model(name) == public


def test_the_search_finds_words_that_are_split_or_escaped_and_passes_allowed_ones():
    pieces = ("<thi", "nk> pay", "roll 客户", "名单 4111111111 qxzw")
    events = "".join(f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n" for piece in pieces)
    request = json.dumps({"messages": [{"content": json.dumps("\nMüller")}], "created": 1790000000})
    words = telling_words(Exchange(api="chat", request=request.encode(), response=events.encode(), status=200), [])

    assert leftovers(words, words, allowed.MARKUP_WORDS) >= {"payroll", "客户名单", "4111111111", "müller"}
    assert not leftovers(words, words, allowed.MARKUP_WORDS) & {"think", "choices", "qxzw", "1790000000"}


THINK_ONLY = json.dumps({"choices": [{"index": 0, "message": {"reasoning": "Hm."}, "finish_reason": "stop"}]})


def test_a_number_stays_by_its_place_and_not_by_its_key(tmp_path):
    c = Canaries(5)

    def row():
        names = ("code", "n", "temperature", "created_at", "index", "max_tokens")
        return {name: c.number() for name in names} | {"usage": {"total_tokens": c.number()}}

    history = [
        {"role": "tool", "content": [row(), row() | {"status": "cancelled"}]},
        {
            "role": "user",
            "content": [{"type": "text", "text": "a"} | row(), {"type": "tool_result", "content": [row()]}],
        },
        {"role": "user", "content": [{"type": "document", "source": {"data": row()}}], **row()},
    ]
    settings = {"temperature": 0.25, "n": 1, "thinking": {"budget_tokens": 2048}}
    record(tmp_path, json.dumps({"messages": history, "chat_template_kwargs": row()} | settings), THINK_ONLY)
    judged = shared(tmp_path)

    assert c.found_in(all_text(tmp_path, judged)) == []
    assert b"cancelled" not in judged.attempt.exchange().request
    assert json.loads(judged.attempt.exchange().request).items() >= settings.items()


def test_a_delivery_is_shared_without_its_words(tmp_path):
    c = Canaries(6)
    call = ReceivedCall(c.name(), c.name(), json.dumps({c.name(): c.prose()}))
    delivery = Delivery(repairs=("ask-again",), tries=1, extra_tokens=9, text=c.prose(), calls=(call,))
    exchange = Exchange(api="chat", request=b"{}", response=THINK_ONLY.encode(), status=200)
    with RunWriter(tmp_path / "run", RunInfo(kind="proxy")) as writer:
        writer.add(Attempt(reply=Reply(), delivery=delivery), exchange)
        writer.add(Attempt(reply=Reply(), asked_by="ask-again"), exchange)
    share(open_recordings(tmp_path), tmp_path / "bundle.zip")
    first, second = next(open_recordings(tmp_path / "bundle.zip")).attempts()

    assert (first.delivery.repairs, first.delivery.extra_tokens, second.asked_by) == (("ask-again",), 9, "ask-again")
    assert (len(first.delivery.text), len(first.delivery.calls)) == (len(delivery.text), 1)
    assert c.found_in(b"".join(unpacked(tmp_path / "bundle.zip").values()).decode()) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("The context length of WORD is 4096 tokens.", "context_full"),
        ("In WORD, roles must alternate.", "history_refused"),
        ("messages[12]: WORD is not permitted", "history_refused"),
        ("Expecting WORD: line 1 column 27 (char 26)", "history_refused"),
        ("No such setting: WORD", "request_refused"),
    ],
)
def test_an_error_keeps_the_words_that_show_its_cause_and_no_others(tmp_path, words, cause):
    c = Canaries(7)
    record(tmp_path, "{}", json.dumps({"error": {"message": words.replace("WORD", c.name())}}), status=400)
    judged = shared(tmp_path)

    assert judged.verdict.cause == cause
    assert c.found_in(all_text(tmp_path, judged)) == []
    assert not {"4096", "permitted", "Expecting", "setting"} & set(re.findall(r"\w+", judged.attempt.reply.error))
