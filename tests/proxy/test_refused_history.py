"""Histories that a strict template refuses. The refusals have the wording of real templates and servers."""

import json
from itertools import pairwise

import pytest

from swarm import assemble
from tests.support.bad_replies import SOUND
from tests.support.model_turns import APIS, ROUTES, request_for
from tests.support.server import error_answer

SYSTEM, LATE = ({"role": "system", "content": words} for words in ("Be brief.", "It is late."))
USER, AGAIN = ({"role": "user", "content": words} for words in ("Read a.py.", "And quickly."))
ANSWER = {"role": "assistant", "content": "Which one?"}
DEVELOPER = {"role": "developer", "content": "Use tools."}
BROKEN = '{"path": "half of it'


def turns_of(body):
    apart = body.get("system") or body.get("instructions")
    return [{"role": "system", "content": apart}] * bool(apart) + (body.get("messages") or body["input"])


def arguments_in(turns):
    calls = [call["function"] for turn in turns for call in turn.get("tool_calls", ())]
    return [call["arguments"] for call in [*calls, *turns] if "arguments" in call]


def objection(body, rules):
    turns = turns_of(body)
    roles = [turn.get("role") or turn["type"] for turn in turns]
    if "developer" in rules and "developer" in roles:
        return "Unexpected message role."
    if "one system" in rules and "system" in roles[1:]:
        return "System message must be at the beginning."
    if "no system" in rules and "system" in roles:
        return "System role not supported"
    if "alternate" in rules and ("user", "user") in pairwise(roles):
        return "Conversation roles must alternate user/assistant/user/assistant/..."
    if "after tool" in rules and ("tool", "user") in pairwise(roles):
        return "Unexpected role 'user' after role 'tool'"
    try:
        list(map(json.loads, arguments_in(turns) if "arguments" in rules else ()))
    except ValueError as error:
        return str(error)
    return None


def serve(server, api, *rules):
    bodies = []

    def respond(body):
        bodies.append(body)
        refusal = objection(body, rules)
        return error_answer(400, refusal) if refusal else SOUND.answer(api, body.get("stream"))

    server.routes[ROUTES[api]] = respond
    return bodies


def asking(api, history, **fields):
    return request_for(api, tools={}, **fields) | {"input" if api == "responses" else "messages": history}


def with_broken_call(api):
    return (
        turns_of(request_for(api, made=("read_file", "{}")))
        if api == "messages"
        else json.loads(
            json.dumps(turns_of(request_for(api, made=("read_file", "{}")))).replace('"{}"', json.dumps(BROKEN))
        )
    )


STRICT = ("developer", "one system", "alternate", "arguments")
REFUSED = {
    "a late system turn": [SYSTEM, USER, ANSWER, LATE, AGAIN],
    "a second system turn": [SYSTEM, LATE, USER],
    "a developer turn": [DEVELOPER, USER],
    "two user turns": [USER, AGAIN],
    "parts": [USER, AGAIN | {"content": [{"type": "text", "text": AGAIN["content"]}]}],
    "all at once": [SYSTEM, DEVELOPER, USER, LATE, AGAIN],
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", APIS)
async def test_a_refused_history_is_mended_whole_and_the_mend_is_remembered(server, proxied, api, stream):
    histories = REFUSED | ({} if api == "messages" else {"broken arguments": with_broken_call(api)})
    async with proxied() as (_, send):
        for name, history in histories.items():
            bodies, request = serve(server, api, *STRICT), asking(api, history, model=name, stream=stream)
            assert assemble(await send(request, api)).calls, name
            assert bodies[0] == request and len(bodies) <= 5, name
            words = [turn["content"] for turn in history if isinstance(turn.get("content"), str)]
            assert all(each in json.dumps(bodies[-1]) for each in words), name
            assert name != "broken arguments" or BROKEN in json.loads(arguments_in(turns_of(bodies[-1]))[0]).values()
            again = serve(server, api, *STRICT)
            assert assemble(await send(request, api)).calls and again == bodies[-1:], name


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_a_system_prompt_that_stands_apart_takes_the_late_one_in(server, proxied, api):
    bodies = serve(server, api, "one system")
    key = "system" if api == "messages" else "instructions"
    async with proxied() as (_, send):
        assert assemble(await send(asking(api, [USER, LATE], **{key: "Be brief."}), api)).calls
    assert turns_of(bodies[-1]) == [SYSTEM | {"content": "Be brief.\n\nIt is late."}, USER]


@pytest.mark.parametrize(
    ("rule", "history", "roles"),
    [
        ("no system", [SYSTEM, USER], ["user"]),
        (
            "after tool",
            [*turns_of(request_for("chat", made=("f", "{}"))), AGAIN],
            ["user", "assistant", "tool", "assistant", "user"],
        ),
    ],
)
async def test_other_strict_templates(server, proxied, rule, history, roles):
    bodies = serve(server, "chat", rule)
    async with proxied() as (_, send):
        assert assemble(await send(asking("chat", history))).calls
    assert [turn["role"] for turn in bodies[-1]["messages"]] == roles


async def test_only_what_a_model_refuses_is_ever_mended(server, proxied):
    async with proxied() as (_, send):
        serve(server, "chat", "alternate")
        await send(asking("chat", [DEVELOPER, USER, AGAIN]))
        bodies = serve(server, "chat")
        accepted = [asking("chat", [DEVELOPER, USER, ANSWER, LATE]), asking("chat", [USER, AGAIN], model="another")]
        for request in accepted:
            await send(request)
    assert bodies == accepted


async def test_the_client_gets_the_first_refusal_if_no_mend_helps(server, proxied):
    answers = (error_answer(400, f"Conversation roles must alternate, says {word}") for word in "abcdefghijkl")
    server.respond = lambda body: next(answers)
    async with proxied() as (_, send):
        for _ in range(2):
            first = len(server.requests)
            reply = assemble(await send(asking("chat", REFUSED["all at once"])))
            assert reply.error.endswith(f"says {'abcdefghijkl'[first]}")
            assert server.bodies[first]["messages"] == REFUSED["all at once"]
