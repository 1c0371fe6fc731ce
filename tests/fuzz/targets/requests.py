"""What must hold of any request: its history survives being read, and a repair changes only what it says."""

import json
from typing import get_args

from replay_formats import BodyError, Ids, Provider, Reasoning, ReplayFormat, build_body, read_body
from swarm.repairs.kimi_history import copy_reasoning, drop_failed_thinking
from swarm.repairs.kimi_ids import restore_ids
from swarm.wire.apis import api_of_request
from swarm.wire.documents import encode, parse

_IDS = ("id", "call_id", "tool_call_id", "tool_use_id")


def check_request(api, body, rng):
    if not (request := parse(body)):
        return
    form, original = api.form, encode(request)
    api_of_request(request)
    assert _same(form.write_history(form.read_history(request)), form.items(request))
    _check_rebuilding(form, request, rng)
    encode(form.with_instruction(request, "Go on."))
    encode(api.as_chat(request) or {})
    assert encode(request) == original, "reading changed the request"
    _check_repair(body, restore_ids, may_change=_IDS)
    _check_repair(body, lambda each: copy_reasoning(each, "reasoning", form), may_change=["reasoning"])
    if drop_failed_thinking(request, form):
        before = map(encode, form.items(parse(body)))
        assert all(encode(item) in before for item in form.items(request)), "a kept item was changed or moved"
    else:
        assert encode(request) == original


def _check_rebuilding(form, request, rng):
    try:
        read = read_body(request, form)
    except BodyError:
        return
    rebuilt = build_body(read.conversation, ReplayFormat(), read.options, form)
    assert _same(form.items(rebuilt), form.items(request))
    replay = ReplayFormat(
        reasoning=rng.choice(get_args(Reasoning)),
        provider=rng.choice(get_args(Provider)),
        ids=rng.choice(get_args(Ids)),
        failed_thinking=rng.choice(["keep", "drop"]),
        **{switch: rng.random() < 0.5 for switch in ("normalise", "keep_failed_text", "unknown_calls_first")},
    )
    read_body(parse(encode(build_body(read.conversation, replay, read.options, form))), form)


def _check_repair(body, repair, may_change):
    def rest_of(document):
        return json.loads(document, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in may_change})

    request = parse(body)
    before, count, after = encode(request), repair(request), encode(request)
    assert bool(count) == (before != after)
    if count:
        assert _same(rest_of(before), rest_of(after))
        assert not repair(request), "a second repair found more to do"


def _same(first, second):
    """Unlike `==`, this tells 1 from true, and takes NaN for itself."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
