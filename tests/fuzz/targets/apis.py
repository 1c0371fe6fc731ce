"""One API. An input is a request, its reply, and the reply's raw tokens as text."""

import json
import random
import re

from msgspec.structs import replace

from swarm.diagnose import INFRASTRUCTURE, judge
from swarm.formats import FORMATS
from swarm.wire import Exchange, ReceivedCall, assemble, parse_arguments, read_terms
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import encode, parse
from tests.fuzz import samples
from tests.fuzz.targets import NEXT_PART, parts_of
from tests.fuzz.targets.cures import check_cures
from tests.fuzz.targets.recordings import check_verdict
from tests.fuzz.targets.requests import check_request

CALL = ReceivedCall("functions.Read:0", "Read", '{"path": "b.py"}')
RAW_CALL = (
    "</think><|tool_calls_section_begin|><|tool_call_begin|>functions_Read_1<|tool_call_argument_begin|>"
    '{"path": "b.py", "lines": [1]}<|tool_call_end|><|tool_calls_section_end|><|im_end|>'
)
_EVENT = re.compile(rb"^data: (\{.{9,}\})\n\n", re.MULTILINE)


class ApiTarget:
    def __init__(self, name):
        self.api = AGENT_APIS[name]
        self.WORDS = sorted({marker for dialect in FORMATS.values() for marker in dialect.control_markers})
        self.SOURCES = [
            *(f"{folder}/{name}*.py" for folder in ("swarm/wire", "swarm/wire/apis", "replay_formats")),
            *("swarm/wire/terms.py", "swarm/wire/apis/completions.py", "swarm/diagnose/schema.py"),
            *("replay_formats/failed_turns.py", "swarm/repairs/kimi_ids.py", "swarm/repairs/screen.py"),
        ]

    def seeds(self):
        api, request = self.api, samples.request_with_history(self.api.name)
        found = [sample[1:] for sample in samples.traffic() if sample.api == api.name]
        for text, calls in ("Done.<|close|>message<|sep|>", []), ("So.", [CALL, CALL]), ("", []):
            whole = {"model": "kimi-k2"} | api.whole_reply(text, calls)
            found += [(request, reply, text + RAW_CALL) for reply in (encode(whole), api.as_stream(whole, {}))]
        return [request, *(NEXT_PART.join([asked, reply, raw.encode()]) for asked, reply, raw in found)]

    def check(self, data):
        request, body, raw = parts_of(data, 3)
        rng = random.Random(data)
        exchange = Exchange(api=self.api.name, request=request, response=body, status=200)
        check_request(self.api, request, rng)
        reply, generated = assemble(exchange), raw.decode(errors="replace") or None
        terms = read_terms(exchange)
        check_verdict(judge(reply, generated, terms=terms, exchange=lambda: exchange))
        assert reply.prompt_token_ids != []
        reply.last_prompt_tokens(16)
        list(self.api.echoes(body))
        assert assemble(replace(exchange, status=500)).error.encode()
        check_cures(self.api, request, body, generated, rng)
        if reply.error or reply.cut:
            return
        _check_damage(exchange, reply, rng)
        if not reply.streamed and self.api.is_whole(parse(body)):
            _check_restreaming(self.api, exchange, reply)


def _check_damage(exchange, reply, rng):
    """What cannot be read is never held against the model or its parser."""
    body = exchange.response
    if reply.streamed and (events := list(_EVENT.finditer(body.partition(b"[DONE]")[0]))):
        start, end = rng.choice(events).span(1)
    elif not reply.streamed:
        start, end = body.index(b"{"), len(body.rstrip())
    else:
        return
    if parse(body[start:end]) and b"\r" not in body:
        damaged = body[: rng.randrange(start + 1, end)] + body[end:]
        assert judge(assemble(replace(exchange, response=damaged))).symptom in INFRASTRUCTURE
        if body.startswith((b"data:", b"event:")):
            assert assemble(replace(exchange, response=body.replace(b"\n", b"\r\n"))) == reply


def _check_restreaming(api, exchange, reply):
    """The proxy may ask for a whole reply and stream it. The client must get the same."""
    whole = parse(exchange.response)
    streamed = assemble(replace(exchange, response=api.as_stream(whole, parse(exchange.request))))
    # A refusal is read in place of the content beside it, and a stream sends the two apart.
    if reply.unknown_items or not reply.finish_reason or re.search(rb'"refusal": ?"', exchange.response):
        return
    assert (streamed.error, streamed.cut) == (None, None)
    assert (streamed.reasoning, streamed.text) == (reply.reasoning, reply.text)
    assert _calls(streamed) == _calls(reply)


def _calls(reply):
    return [(call.id, call.name, json.dumps(parse_arguments(call.arguments))) for call in reply.calls]
