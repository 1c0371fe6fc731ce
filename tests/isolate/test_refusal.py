import json
import re
from itertools import pairwise

import pytest

from swarm.errors import SwarmError
from swarm.isolate.request import RawRequest
from tests.support.command import swarm
from tests.support.replays import agent_request, isolated, step
from tests.support.server import MODEL, Answer, chat_answer, error_answer

USER = {"role": "user", "content": "More."}
HISTORY = agent_request(9).history
ARGUMENTS = ("messages", 8, "tool_calls", 0, "function", "arguments")


def inserted(*items):
    return agent_request().with_history([*HISTORY[:8], *items, *HISTORY[8:]])


def calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def roles(body):
    return [message["role"] for message in body["messages"]]


def refuses(server, is_refused, status=400, words="Not like this."):
    """Like many templates, it also wants a question at the end."""
    server.respond = lambda body: (
        error_answer(status, words)
        if is_refused(body) or roles(body)[-1] not in ("user", "tool")
        else chat_answer("Hm.", "Done.")
    )


CASES = {
    "messages[8]": (inserted({"role": "system", "content": "Late."}), lambda body: "system" in roles(body)[1:]),
    "messages[9]": (inserted(USER, USER), lambda body: ("user", "user") in pairwise(roles(body))),
    "messages[20]": (agent_request().with_history([*HISTORY, {"role": "assistant", "content": "So"}]), lambda _: False),
    "messages[8].tool_calls[0].function.arguments": (
        agent_request(9).with_value(ARGUMENTS, '{"path": '),
        lambda body: any(not call["function"].get("arguments", "").endswith("}") for call in calls(body)),
    ),
    "messages[2].tool_calls[0].id": (
        agent_request(9),
        lambda body: any(not re.fullmatch(r"[^\W_]{9}", call.get("id", "")) for call in calls(body)),
    ),
    "messages[2].content": (
        agent_request(9),
        lambda body: any(message.get("content") is None for message in body["messages"]),
    ),
    "messages[9].name": (
        inserted(step(20)[0], step(20)[1] | {"name": "Read"}),
        lambda body: any("name" in message for message in body["messages"]),
    ),
}


@pytest.mark.parametrize("place", CASES)
async def test_the_turn_or_the_field_that_is_refused_is_named(server, tmp_path, place):
    request, is_refused = CASES[place]
    refuses(server, is_refused)
    result = await isolated(server.url, tmp_path, request)
    conclusion = result.conclusion
    assert (conclusion.refused, conclusion.cause, conclusion.verdict) == (
        place,
        "history_refused",
        "client replay format",
    )
    assert conclusion.commands[0].startswith("swarm proxy")
    assert result.requests.replays <= len(server.requests) <= 25
    assert server.respond(json.loads((tmp_path / "request.json").read_text())).status == 400


async def test_on_the_responses_api(server, tmp_path):
    items = [USER, {"type": "function_call", "call_id": "a", "name": "Read", "arguments": "{"}]
    items += [{"type": "function_call_output", "call_id": "a", "output": "x"}, USER]
    whole = b'data: {"type": "response.completed", "response": {"status": "completed", "output": []}}\n\n'
    server.respond = lambda body: (
        error_answer(400, "No.") if any(item.get("arguments") == "{" for item in body["input"]) else Answer([whole])
    )
    result = await isolated(server.url, tmp_path, RawRequest("responses", {"model": MODEL, "input": items}))
    assert result.conclusion.refused == "input[1].arguments"


async def test_a_field_outside_the_history(server, tmp_path):
    refuses(server, lambda body: "top_k" in body)
    conclusion = (await isolated(server.url, tmp_path, agent_request(top_k=5))).conclusion
    assert (conclusion.refused, conclusion.cause) == ("top_k", "request_refused")


@pytest.mark.parametrize(
    ("is_refused", "words", "complaint"),
    [
        (lambda body: True, "No.", "refused the request"),
        (lambda body: "tools" in body, "Set --tool-call-parser", "parser"),
    ],
)
async def test_a_server_that_refuses_any_history_is_an_error(server, tmp_path, is_refused, words, complaint):
    refuses(server, is_refused, words=words)
    with pytest.raises(SwarmError, match=complaint):
        await isolated(server.url, tmp_path)


def test_the_command_names_it_for_a_template_that_raises(server, tmp_path):
    request, is_refused = CASES["messages[8]"]
    refuses(server, is_refused, 500, "Jinja Exception: System message must be at the beginning.")
    (tmp_path / "in.json").write_bytes(request.data)
    done = swarm("isolate", "in.json", "--endpoint", server.url, "--out", "out", cwd=tmp_path)
    assert done.returncode == 0
    for text in (done.stdout, (tmp_path / "out" / "report.md").read_text()):
        assert "refuses `messages[8]`. That is a turn of the kind `system` after" in text
