"""A reply reads the same in every form that people paste, and a part of one never gets another verdict."""

import html
import json
import pprint
import random
import subprocess
import textwrap

import anthropic
import openai
import pytest

from swarm.diagnose import judge, judge_recording
from swarm.errors import SwarmError
from swarm.importers.capture import is_capture, open_capture
from swarm.importers.pasted.literals import scan
from swarm.importers.pasted.replies import MAX_PASTE_BYTES, find_replies
from swarm.wire.apis import MESSAGES, RESPONSES
from tests.support.responses import call_item, text_item, thinking_item
from tests.support.server import MODEL, Answer, chat_events, error_answer, json_answer

THOUGHT = 'It\'s in "a.txt"... é 😀.\nSee curl: (7) Failed, [DONE] and ``` too.'
ARGUMENTS = '{"path": "a.txt", "limit": null}'
CASES = {
    "think_only": ("", None),
    "ok": ("", ARGUMENTS),
    "leaked_marker": ("Done.</think> That is all.", None),
    "broken_call": ("", '{"path": "a.t'),
}
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
PROSE = "### Describe the bug\n\n[Bug] With `content=None` my agent (v1.2) stops {sometimes}. It's odd:\n"
REQUEST = {"model": MODEL, "messages": [{"role": "assistant", "content": ""}, {"role": "user", "content": "Hi"}]}


def chat(text="", arguments=None):
    calls = [{"id": "c", "type": "function", "function": {"name": "Read", "arguments": arguments}}] * bool(arguments)
    message = {"role": "assistant", "content": text or None, "reasoning": THOUGHT, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return ENVELOPE | {"object": "chat.completion", "choices": [choice]}


def chunks(text="", arguments=None):
    def parts(words):
        return [words[at : at + 9] for at in range(0, len(words or ""), 9)]

    deltas = [{"role": "assistant", "content": ""}, *({"reasoning": part} for part in parts(THOUGHT))]
    deltas += [{"content": part} for part in parts(text)]
    deltas += [{"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": {"name": "Read"}}]}] * bool(
        arguments
    )
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in parts(arguments)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if arguments else "stop"})
    return [ENVELOPE | {"object": "chat.completion.chunk", "choices": [choice]} for choice in choices]


def response(text="", arguments=None):
    output = [
        thinking_item(THOUGHT),
        *[text_item(text)] * bool(text),
        *[call_item("Read", arguments)] * bool(arguments),
    ]
    output = [item | {"id": f"i{number}"} for number, item in enumerate(output)]
    return {"id": "r", "object": "response", "model": MODEL, "status": "completed", "output": output}


def message(text="", arguments=None):
    content = [
        {"type": "thinking", "thinking": THOUGHT, "signature": "s"},
        *[{"type": "text", "text": text}] * bool(text),
    ]
    content += [{"type": "tool_use", "id": "c", "name": "Read", "input": json.loads(arguments)}] if arguments else []
    ending = {"stop_reason": "tool_use" if arguments else "end_turn", "usage": {"input_tokens": 1, "output_tokens": 9}}
    return {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "content": content} | ending


def sse(events):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events) + "data: [DONE]\n\n"


def lines(values, write=json.dumps):
    return "".join(f"{write(value)}\n" for value in values)


def finish_of(*case):
    return chat(*case)["choices"][0]["finish_reason"]


def fence(text):
    return f"```json\n{text}\n```\n"


def with_dots(events, start, end):
    return fence(sse(events[:start]).replace("data: [DONE]", "...") + sse(events[end:]))


def sdk_chunks(*case):
    return [openai.types.chat.ChatCompletionChunk.construct(**chunk) for chunk in chunks(*case)]


def sdk_reply(*case):
    return openai.types.chat.ChatCompletion.construct(**chat(*case))


def in_pieces(data):
    return [data[at : at + 37] for at in range(0, len(data), 37)]


def ollama(text="", arguments=None):
    calls = [{"function": {"name": "Read", "arguments": json.loads(arguments)}}] if arguments else None
    messages = [{"thinking": THOUGHT[:9]}, {"thinking": THOUGHT[9:]}, {"content": text, "tool_calls": calls}]
    sent = [{"model": "q", "message": {"role": "assistant", "content": ""} | each, "done": False} for each in messages]
    return [*sent, {"model": "q", "message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "stop"}]


def langchain(text="", arguments=None):
    calls = [{"name": "Read", "args": arguments, "id": "c", "type": "invalid_tool_call"}] * bool(arguments)
    return (
        f"AIMessage(content={text!r}, additional_kwargs={ {'reasoning_content': THOUGHT} }, "
        f"response_metadata={ {'finish_reason': 'stop'} }, id='run-1', tool_calls=[], invalid_tool_calls={calls})"
    )


FORMS = {
    "dict": lambda *case: repr(chat(*case)),
    "pprint": lambda *case: pprint.pformat(chat(*case), width=30),
    "repr": lambda *case: repr(sdk_reply(*case)),
    "str": lambda *case: str(sdk_reply(*case)),
    "message repr": lambda *case: repr(sdk_reply(*case).choices[0].message),
    "chunk reprs": lambda *case: lines(sdk_chunks(*case), repr),
    "chunk strs": lambda *case: lines(sdk_chunks(*case), str),
    "chunk list": lambda *case: repr(sdk_chunks(*case)),
    "delta reprs": lambda *case: lines((chunk.choices[0].delta for chunk in sdk_chunks(*case)), repr),
    "langchain": langchain,
    "bytes": lambda *case: repr(sse(chunks(*case)).encode()),
    "unary bytes": lambda *case: repr(json.dumps(chat(*case)).encode()),
    "iter_lines": lambda *case: lines(sse(chunks(*case)).encode().split(b"\n"), lambda line: f"got: {line!r}"),
    "iter_content": lambda *case: lines(in_pieces(sse(chunks(*case)).encode()), repr),
    "JSON string": lambda *case: json.dumps(sse(chunks(*case))),
    "indented": lambda *case: textwrap.indent(sse(chunks(*case)), "    "),
    "quoted": lambda *case: PROSE + textwrap.indent(fence(sse(chunks(*case))), "> ", bool),
    "report": lambda *case: PROSE + fence(f"curl URL -d '{json.dumps(REQUEST)}'") + fence(sse(chunks(*case))) + PROSE,
    "unfenced report": lambda *case: PROSE + json.dumps(chat(*case), indent=2) + "\nAny ideas?",
    "log": lambda *case: lines(chunks(*case), lambda chunk: f"(API pid=7) INFO 12:00 [app.py:9] chunk={chunk}"),
    "coloured": lambda *case: json.dumps(chat(*case), indent=2).replace("{\n", "\x1b[1;39m{\x1b[0m\n"),
    "commented": lambda *case: json.dumps(chat(*case), indent=2).replace('"index": 0,', '"index": 0,  // <-- see'),
    "usage elided": lambda *case: json.dumps(chat(*case))[:-1] + ', "usage": {...}, ...}',
    "batch record": lambda *case: json.dumps({"custom_id": "1", "response": {"body": chat(*case)}}),
    "choices": lambda *case: json.dumps(chat(*case)["choices"], indent=2),
    "choice": lambda *case: json.dumps(chat(*case)["choices"][0] | {"stop_reason": None}),
    "choices member": lambda *case: json.dumps({"choices": chat(*case)["choices"]}, indent=2)[1:-1],
    "message": lambda *case: json.dumps(chat(*case)["choices"][0]["message"], indent=2),
    "deltas": lambda *case: lines(chunk["choices"][0]["delta"] for chunk in chunks(*case)) + "null\n",
    "pretty chunks": lambda *case: lines(chunks(*case), lambda chunk: json.dumps(chunk, indent=2)),
    "streamed choices": lambda *case: lines(chunk["choices"] for chunk in chunks(*case)) + "[]\n",
    "response repr": lambda *case: repr(openai.types.responses.Response.construct(**response(*case))),
    "output": lambda *case: json.dumps(response(*case)["output"]),
    "HTML entities": lambda *case: f"[INFO] got {html.escape(repr(sdk_reply(*case)))}",
    "escaped": lambda *case: "Invalid value: " + json.dumps(json.dumps(chat(*case)))[1:-1],
    "string in a record": lambda *case: json.dumps({"level": "debug", "data": {"raw": json.dumps(chat(*case))}}),
    "arrows": lambda *case: json.dumps(chat(*case), indent=2).replace('"assistant",', '"assistant", /* a */ ← here'),
    "remarks": lambda *case: sse(chunks(*case)).replace("}\n", "}   <-- look\n"),
    "line breaks": lambda *case: json.dumps(chat(*case), indent=2).replace("\\n", "\n"),
    "unclosed": lambda *case: json.dumps(chat(*case), indent=2).rstrip("}] \n"),
    "unopened": lambda *case: json.dumps(chat(*case), indent=2).partition('"index": 0,')[2],
    "flat": lambda *case: json.dumps(chat(*case)["choices"][0]["message"] | {"finish_reason": finish_of(*case)}),
    "responses stream": lambda *case: fence(RESPONSES.as_stream(response(*case), {}).decode()),
}
# These cannot carry arguments that are not JSON.
TYPED_FORMS = {
    "anthropic repr": lambda *case: repr(anthropic.types.Message.model_validate(message(*case))),
    "anthropic str": lambda *case: str(anthropic.types.Message.model_validate(message(*case))),
    "backslashes eaten": lambda *case: json.dumps(chat(*case)).replace(json.dumps(ARGUMENTS), f'"{ARGUMENTS}"'),
    "content": lambda *case: json.dumps(message(*case)["content"]),
    "messages stream": lambda *case: textwrap.indent(MESSAGES.as_stream(message(*case), {}).decode(), "  "),
    "ollama": lambda *case: lines(ollama(*case)),
    "ollama list": lambda *case: json.dumps(ollama(*case), indent=1),
    "ollama messages": lambda *case: lines(line["message"] for line in ollama(*case)),
}
WHOLE = [(form, symptom) for symptom in CASES for form in FORMS | (TYPED_FORMS if symptom != "broken_call" else {})]


def symptoms_in(text):
    return [judge(reply).symptom for _, reply in find_replies(text).replies]


def opened(tmp_path, text):
    (tmp_path / "pasted").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_capture(tmp_path / "pasted")


@pytest.mark.parametrize("form", FORMS | TYPED_FORMS)
def test_a_form_reads_as_the_reply_that_it_shows(tmp_path, form):
    for symptom in (symptom for name, symptom in WHOLE if name == form):
        text = (FORMS | TYPED_FORMS)[form](*CASES[symptom])
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            recording = opened(tmp_path, saved)
            (judged,) = judge_recording(recording)
            assert (judged.verdict.symptom, judged.attempt.reply.reasoning) == (symptom, THOUGHT)
            assert not any("Left out" in note for note in recording.notes)
        assert is_capture(tmp_path / "pasted")


def test_no_part_of_a_paste_gets_another_verdict_than_its_gap_explains():
    """Lines are cut from either end, or replaced by dots, and the text is broken off anywhere.

    A gap can hide a fault or the whole answer. The notes must then say so, and no other fault may appear.
    """
    draw, judged = random.Random(0), 0
    for form, symptom in WHOLE:
        text = (FORMS | TYPED_FORMS)[form](*CASES[symptom])
        rows = text.splitlines(keepends=True)
        for _ in range(4):
            first, last = sorted(draw.choices(range(len(rows) + 1), k=2))
            parts = [text[: draw.randrange(len(text))], "".join([*rows[:first], "...\n", *rows[last:]])]
            # Every line of Ollama's looks like its first, and a stream's first delta like an empty message.
            if not form.startswith("ollama"):
                parts += ["".join(rows[first:]), "".join(rows[:last]), text[draw.randrange(len(text)) :]]
            for part in parts:
                found, gaps = symptoms_in(fence(part)), " ".join(find_replies(fence(part)).gaps)
                allowed = [[], [symptom], ["ok"] if gaps else [], ["think_only"] if "is wrong if" in gaps else []]
                assert found in allowed or part.strip() == rows[0].strip(), (form, part)
                judged += len(found)
    assert judged > 100


def test_a_saved_stream_that_breaks_off_anywhere_is_cut():
    stream = sse(chunks("Hi"))
    for end in range(stream.index("\n"), stream.index('"stop"'), 7):
        assert symptoms_in(stream[:end]) == ([] if stream[:end].endswith("...") else ["cut"])
    assert symptoms_in(lines(ollama())[:-30]) == ["cut"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (fence(lines(chunks()[:3])), "lacks its end"),
        (fence(lines(chunks("", ARGUMENTS)[:-2])), "lacks its end"),
        (with_dots(chunks(), 1, -1), "part of its middle"),
        (sse(chunks()[2:4]), "lacks its end"),
        (sse(chunks()[:3]).replace("data: [DONE]", "..."), "lacks its end"),
        (sse(chunks("", ARGUMENTS)[-1:]), "lacks its start"),
        (sse(chunks("Hi")).replace('{"content": "Hi"}', "{...}"), "part of its middle"),
        (sse(chunks("Hi")).replace('"Hi"', '"Hi'), "part of its middle"),
        (json.dumps(chat())[:-40], "damaged"),
        ('{"role": "assistant", "content": null, "reasoning": "Hm.", ...}', "`...` stands for"),
        ('{"message": {"role": "assistant", "content": null, ...}, "finish_reason": "stop"}', "`...` stands for"),
        ('ChatCompletionMessage(role="assistant", content=answer)', "`...` stands for"),
        ("{ choices: [ { index: 0, message: [Object], finish_reason: 'stop' } ] }", "`...` stands for"),
        (langchain().replace(repr(THOUGHT), "''"), "LangChain drops reasoning"),
        *(
            (other, "is not a run folder")
            for other in (
                *("", "It does not work.", "<html>Welcome</html>", "data: hello\n\n", "[" * 5000, json.dumps(REQUEST)),
                *('{"error": null}', '{"choices": ["a", "b"]}', '{"level": "warn", "error": "disk", "pid": 7}'),
                'HTTP/1.1 200 OK\r\n\r\n{"object": "list", "data": []}',
                json.dumps(REQUEST["messages"]),
                'history.append({"role": "assistant", "content": ""})',
            )
        ),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_judged_is_an_error_that_names_the_file_and_the_forms(tmp_path, text, reason):
    with pytest.raises(SwarmError, match=r"pasted .*a HAR file") as refusal:
        opened(tmp_path, text)
    assert reason in str(refusal.value)


def test_dots_inside_the_reasoning_hide_no_call(tmp_path):
    events = sse(chunks()).split("\n\n")
    recording = opened(tmp_path, "\n\n".join([*events[:2], "[... 200 more chunks ...]", *events[-5:]]))
    assert [judged.verdict.symptom for judged in judge_recording(recording)] == ["think_only"]
    assert "lacks a part of its reasoning" in recording.notes[0]


def events_of(stream):
    return [json.loads(line[5:]) for line in stream.decode().splitlines() if line.startswith("data:")]


def abridged(body, old, new):
    assert old in json.dumps(body)
    return json.dumps(body).replace(old, new)


CALLING = chunks("", ARGUMENTS)
FIRST_CALL = next(at for at, chunk in enumerate(CALLING) if "tool_calls" in chunk["choices"][0]["delta"])
CALL = chat("", ARGUMENTS)["choices"][0]["message"]["tool_calls"][0]
EXCERPTS = {
    "dots before the end": (with_dots(chunks(), 3, -1), "think_only", "is wrong if it held text or a call"),
    "dots in the text": (with_dots(chunks("word " * 5 + "and the end"), 11, -2), "ok", "cannot show a fault there"),
    "dots in a call": (with_dots(CALLING, FIRST_CALL + 2, -1), "ok", "whether its arguments were valid"),
    "dots for a call's start": (with_dots(CALLING, 3, -3), "ok", "whether its arguments were valid"),
    "dots for a whole call": (with_dots(CALLING, 3, -1), "ok", "whether its arguments were valid"),
    "dots before a broken call": (with_dots(chunks("", '{"a": 1}}'), 2, 4), "broken_call", "lacks its start or a part"),
    "dots in Messages": (with_dots(events_of(MESSAGES.as_stream(message(), {})), 3, -2), "think_only", "is wrong if"),
    "dots in Responses": (with_dots(events_of(RESPONSES.as_stream(response(), {})), 2, -1), "think_only", "final resp"),
    "a leak without an end": (lines(chunks("Done.</think> So it")[:-2]), "leaked_marker", "how the reply ended"),
    "one chunk of a bad shape": (
        "Invalid: " + json.dumps({"choices": [{"delta": {"tool_calls": [CALL]}}]}),
        "malformed_reply",
        "how the reply ended",
    ),
    "arguments as dots": (json.dumps(chat("", '{"path": ...}')), "ok", "whether its arguments were valid"),
    "calls as dots": (abridged(chat("", ARGUMENTS), json.dumps(CALL), "..."), "ok", "whether its arguments"),
    "members as dots": (abridged(chat(), '"tool_calls": []', "..."), "think_only", "lacks some of its fields"),
    "calls among the dots": (abridged(chat("", ARGUMENTS), f'"tool_calls": [{json.dumps(CALL)}]', "..."), "ok", "call"),
    "reasoning as dots": (abridged(chat()["choices"][0]["message"], json.dumps(THOUGHT), "..."), "think_only", "limit"),
    "a list of calls": (json.dumps([CALL]), "ok", "without its finish reason"),
    "a trimmed call": (json.dumps({"function": CALL["function"]}), "ok", "without its finish reason"),
    "lines of a message": (f'"content": null,\n"tool_calls": {json.dumps([CALL])}', "ok", "lacks some of its fields"),
}


@pytest.mark.parametrize("name", EXCERPTS)
def test_an_excerpt_is_judged_and_says_what_it_cannot_show(tmp_path, name):
    text, symptom, note = EXCERPTS[name]
    recording = opened(tmp_path, text)
    assert [judged.verdict.symptom for judged in judge_recording(recording)] == [symptom]
    assert note in " ".join(recording.notes)


def test_an_excerpt_is_not_held_against_its_request(tmp_path):
    tools = [{"type": "function", "function": {"name": "Read", "parameters": {"required": ["path"]}}}]
    (tmp_path / "request.json").write_text(json.dumps(REQUEST | {"tools": tools}))
    (tmp_path / "response.txt").write_text(EXCERPTS["dots in a call"][0])
    assert [judged.verdict.symptom for judged in judge_recording(open_capture(tmp_path))] == ["ok"]


def test_a_stream_that_is_done_without_a_finish_reason_is_cut_in_a_fence_too():
    assert symptoms_in(fence(sse(chunks("Hi")[:-1]))) == symptoms_in(sse(chunks("Hi")[:-1])) == ["cut"]


def test_a_web_page_in_place_of_a_reply():
    assert symptoms_in("HTTP/1.1 200 OK\ncontent-type: text/html\n\n<html>Log in</html>") == ["http_error"]


@pytest.mark.parametrize(("status", "cause"), [(400, "request_refused"), (503, "transport")])
def test_an_sdk_error_gives_its_status(status, cause):
    ((_, reply),) = find_replies(f"openai.APIError: Error code: {status} - {{'error': {{'message': 'no'}}}}").replies
    assert judge(reply).cause == cause


def test_a_report_with_several_replies(tmp_path):
    parts = [
        repr(sdk_reply("Hi")),
        lines(chunks()[:2]),
        sse(chunks()),
        "Error code: 400 - {'error': {'message': 'no'}}",
    ]
    recording = opened(tmp_path, "Then:\n".join(map(fence, parts)))
    assert [judged.verdict.symptom for judged in judge_recording(recording)] == ["ok", "think_only", "http_error"]
    assert "lacks its end" in recording.notes[-1]


def test_streams_that_follow_or_cross_each_other():
    assert symptoms_in(sse(chunks()) + sse(chunks("Hi"))) == ["think_only", "ok"]
    other = [chunk | {"id": "2"} for chunk in chunks("Hi")]
    crossed = [*other[:3], *chunks()[:4], *other[3:], *chunks()[4:]]
    assert symptoms_in(lines(crossed)) == ["ok", "think_only"]


def test_ollama_generate():
    start = {"model": "q", "response": "", "thinking": "Hm.", "done": False}
    end = {"model": "q", "response": "", "done": True, "done_reason": "stop", "eval_count": 40}
    ((_, reply),) = find_replies(lines([start, end])).replies
    assert (judge(reply).symptom, reply.usage.completion_tokens) == ("think_only", 40)
    assert symptoms_in(lines([start, end | {"done_reason": "length"}])) == ["truncated"]
    assert symptoms_in(json.dumps(end | {"response": "Hi"})) == ["ok"]
    assert symptoms_in(lines([start, {"error": "the runner died"}])) == ["http_error"]
    assert symptoms_in(json.dumps(end | {"done_reason": "load"})) == []


@pytest.mark.parametrize("flags", ["-v", "-sv", "-i", "-vi", "-v#", "-si --raw", "-vN --trace-time"])
def test_real_curl_output(server, tmp_path, flags):
    key, long = "sk-not-a-real-key", [sse(chunks(" ".join(map(str, range(200))))).encode()]
    answers = {
        "ok": Answer(long),
        "think_only": json_answer(chat()),
        "cut": Answer([*chat_events("Hm.")[:-2], 0.02], ending="reset"),
        "http_error": error_answer(401, f"{key} is wrong"),
    }
    for symptom, answer in answers.items():
        if symptom == "cut" and "--raw" in flags:
            continue
        server.play(answer)
        command = ["curl", "-q", "--noproxy", "*", *flags.split(), f"{server.url}/chat/completions", "-d", "{}"]
        command += ["-H", f"Authorization: Bearer {key}"]
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
        (judged,) = judge_recording(opened(tmp_path, output))
        assert judged.verdict.symptom == symptom
        assert "v" not in flags or key not in f"{judged.verdict} {judged.attempt.exchange()}"


def test_curl_vouches_for_a_fault_even_in_a_paste():
    excerpt = sse(chunks()[:3]).replace("data: [DONE]", "curl: (18) transfer closed with outstanding read data")
    assert symptoms_in(PROSE + fence(excerpt)) == ["cut"]
    assert symptoms_in("curl: (7) Failed to connect to localhost port 8000: Couldn't connect to server") == [
        "http_error"
    ]
    assert symptoms_in(fence(excerpt.replace("(18)", "(23)"))) == []


def test_a_repr_is_never_evaluated(tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    assert symptoms_in(repr(sdk_reply()).replace("created=1", f"created={code}")) == ["think_only"]
    assert symptoms_in(repr(sdk_reply()).replace("created=1", f"created=open({str(tmp_path / 'ran')!r}, 'w')")) == [
        "think_only"
    ]
    assert not (tmp_path / "ran").exists()


def test_a_paste_past_the_limit_is_refused(tmp_path):
    with pytest.raises(SwarmError, match="pasted cannot be read: it is over the limit of 16 MB"):
        opened(tmp_path, "[" * (MAX_PASTE_BYTES + 1))


ODD_TEXTS = ["", "é 😀\U0010ffff\x00\u2028", 'it\'s "so" \\n\n', "a # b // c ... ", "}]), x=1 " * 9]
SCALARS = [None, True, False, 0, -7, 10**30, 1.5, -2e-9, *ODD_TEXTS]
KEYS = "choices message delta content role type object output done response error index id tool_calls usage item text"
WORDS = "assistant message response chat.completion.chunk message_start thinking response.completed stop"


def document(draw, keys, leaves, depth=4):
    def value():
        shape = draw.randrange(4) if depth else 0
        inner = [document(draw, keys, leaves, depth - 1) for _ in range(shape - 1)]
        return draw.choice(leaves) if shape < 2 else inner[0] if shape == 2 else [*inner, draw.choice(leaves)]

    return {key: value() for key in draw.sample(keys, draw.randrange(4))}


def test_any_printed_value_is_read_back():
    draw = random.Random(0)
    for value in (document(draw, ODD_TEXTS, SCALARS) for _ in range(60)):
        for text in (repr(value), json.dumps(value, indent=1), pprint.pformat(value, width=20)):
            assert [literal.value for literal in scan(text)] == [value]


def test_odd_values_in_known_keys_are_never_a_cut_connection():
    draw = random.Random(0)
    for _ in range(150):
        values = [document(draw, KEYS.split(), SCALARS + WORDS.split() * 2, 3) for _ in range(3)]
        for text in (lines(values, repr), fence(sse(values)), json.dumps(values[0])):
            assert "cut" not in symptoms_in(text)
