"""An input is a model's raw output, a turn to write and read back, and perhaps a format file to use."""

import json
import random
import re

import msgspec

from swarm.diagnose import judge
from swarm.errors import SwarmError
from swarm.formats import FORMATS, RawCall, call_start, calls_in, reader_of, write_turn
from swarm.formats.sources import load_format
from swarm.wire import ReceivedCall, Reply, parse_arguments
from tests.formats.untyped import as_text
from tests.fuzz import samples
from tests.fuzz.targets import NEXT_PART, ROOT, parts_of
from tests.fuzz.targets.recordings import check_verdict, folder_with

SOURCES = ["swarm/formats/format.py", "swarm/formats/values.py", "swarm/formats/arguments.py"]
TAGS = sorted({tag for format in FORMATS.values() for tag in (*format.tags, *format.markers, *format.end_tokens)})
WORDS = [*TAGS, "<function=A>", "<parameter=k>", '{"name": "A", "arguments": ', "functions.A:0", '{"k": ', "{name}"]
ARGUMENTS = {"path": "a.py", "lines": [1, 2.5], "options": {"all": True, "from": None}}
TURN = {"reasoning": "Look.", "text": "So.", "calls": [{"name": "Read", "arguments": ARGUMENTS}] * 2}
_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
_MARKUP = re.compile(r"<[^ ]|\[/?[A-Z]|```| to=")


class Call(msgspec.Struct):
    name: str
    arguments: dict


class Turn(msgspec.Struct):
    reasoning: str = ""
    text: str = ""
    calls: list[Call] = []

    def written(self, format, prompt=None):
        calls = [RawCall(name=call.name, arguments=json.dumps(call.arguments)) for call in self.calls]
        ending = format.end_token(after_calls=bool(calls))
        return write_turn(format, self.reasoning, self.text, calls, prompt=prompt) + ending


def seeds():
    outputs = {name: msgspec.convert(TURN, Turn).written(format).encode() for name, format in FORMATS.items()}
    files = {name: (ROOT / f"swarm/formats/families/{name}.json").read_bytes() for name in FORMATS}
    turn = json.dumps(TURN).encode()
    return [
        *outputs.values(),
        *(sample.generated.encode() for sample in samples.traffic() if sample.generated),
        *[NEXT_PART + turn] * 3,
        *(NEXT_PART.join([outputs[name], turn, files[name]]) for name in FORMATS),
    ]


def check(data):
    output, turn, file = parts_of(data, 3)
    text, rng = output.decode(errors="replace"), random.Random(data)
    if file:
        return _check_file(file, text, rng)
    for format in FORMATS.values():
        _check_reading(format, text, rng)
    _check_judging(None, text, rng)
    _check_judging(rng.choice(list(FORMATS.values())), text, rng)
    if plain := _plain_turn(turn):
        for format in FORMATS.values():
            _check_reading_back(format, plain, rng.choice(["opens", "closes", "neither"]))
    return None


def _check_file(file, text, rng):
    with folder_with({"format.json": file}) as folder:
        try:
            format = load_format(str(folder / "format.json"))
        except SwarmError as refusal:
            assert "format.json" in str(refusal)
            return
        (folder / "format.json").write_bytes(msgspec.json.encode(format))
        assert load_format(str(folder / "format.json")) == format
    own = msgspec.convert(TURN if format.calls else {"text": "So."}, Turn).written(format)
    for output in text, own:
        _check_reading(format, output, rng)
        _check_judging(format, output, rng)


def _check_reading(format, text, rng):
    tail = rng.choice([None, text[:40], text[-40:]])
    read = reader_of(format).read(text, tail)
    assert len(read.reasoning) + len(read.text) <= len(text)
    for call in read.calls:
        msgspec.json.encode(call)


def _check_judging(format, text, rng):
    edges = [edge for call in calls_in(text, format) for edge in call.span]
    assert edges == sorted(edges)
    assert (call_start(text, format) or 0) <= len(text)
    calls = [ReceivedCall("a", "Read", json.dumps(ARGUMENTS))]
    reply = rng.choice([Reply(), Reply(reasoning=text), Reply(text=text), Reply(calls=calls)])
    reply.finish_reason = "stop"
    check_verdict(judge(reply, text, format))


def _plain_turn(data):
    """Formats have no escapes for their own markup, so only a turn without any can be expected to read back."""
    try:
        turn = msgspec.json.decode(data, type=Turn)
    except (ValueError, RecursionError):
        return None
    names = [name for call in turn.calls for name in (call.name, *_keys(call.arguments))]
    is_plain = all(map(_NAME.fullmatch, names)) and not _MARKUP.search(json.dumps(msgspec.to_builtins(turn)))
    return turn if is_plain and data.count(b"[") + data.count(b"{") < 100 else None


def _keys(value):
    return re.findall(r'"((?:[^"\\]|\\.)*+)": ', json.dumps(value))


def _check_reading_back(format, turn, prompt):
    thinking = format.thinking
    tails = {"opens": thinking.open, "closes": thinking.open + thinking.close} if thinking else {}
    read = reader_of(format).read(turn.written(format, prompt), tails.get(prompt, "assistant"))
    assert read.reasoning.strip() == (turn.reasoning.strip() if thinking and prompt != "closes" else ""), format.name
    assert read.text.strip() == turn.text.strip(), format.name
    assert [call.name for call in read.calls] == [call.name for call in turn.calls], format.name
    for call, meant in zip(read.calls, turn.calls, strict=True):
        assert call.closed and not (call.malformed or call.bad_id), format.name
        arguments = as_text(meant.arguments, format.calls[0])
        assert parse_arguments(call.arguments) == (arguments if call.untyped else meant.arguments), format.name
