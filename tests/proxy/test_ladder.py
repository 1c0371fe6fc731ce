"""The default proxy, with the makers' SDKs as clients: no agent is lost to a bad reply, and no good reply is harmed."""

import asyncio
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from swarm import ProxySettings, assemble, judge, judge_recording
from swarm.diagnose.calls import disagreeing_account
from swarm.record import open_run
from swarm.repairs import REPAIRS
from swarm.repairs.budget import FULL
from swarm.repairs.settings import NO_REPAIRS, with_repairs
from swarm.wire import read_terms
from swarm.wire.apis import RESPONSES
from tests.support.bad_replies import ARGUMENTS, BAD, BARE, DELETE, HEALTHY, READ, SEND, SOUND, TAGGED, THOUGHT
from tests.support.model_turns import APIS, ROUTES, TOKENS, Turn, ask, play, request_for
from tests.support.server import Answer, error_answer, event, json_answer

every_way = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in APIS for stream in (True, False)])
every_api = pytest.mark.parametrize("api", APIS)
CALLED = [("read_file", ARGUMENTS)]
MARKUP = re.compile(r"tool_call>|<function|parameter|think>|\"name\"")
STOP = Turn(THOUGHT)
# Long enough for each event to come as a chunk of its own.
APART = 0.0005


def url_of(proxy, api):
    return proxy.url.removesuffix("/v1") + ROUTES[api]


@every_way
async def test_every_bad_reply_is_cured(server, proxied, api, stream):
    async with proxied() as (proxy, _):
        for name, case in BAD.items():
            played = play(server, api, case.turn, SOUND, pause=APART)
            got = await ask(proxy.url, api, stream, request_for(api, **case.asked))
            assert (got.calls, got.finish, len(played.bodies)) == (CALLED, "tool_calls", case.requests), name
            assert all(got.call_ids) and not MARKUP.search(got.text + got.reasoning), name
            assert THOUGHT in got.reasoning and THOUGHT not in got.text, name
            assert got.tokens == TOKENS * case.requests or "cut" in name or "loops" in name, name


@every_way
async def test_a_healthy_reply_keeps_its_bytes_and_costs_one_request(server, proxied, api, stream):
    async with proxied() as (_, send):
        for name, case in HEALTHY.items():
            played = play(server, api, case.turn, SOUND, pause=APART)
            request = request_for(api, **case.asked, stream=stream)
            assert (await send(request, api)).response == played.first_bytes, name
            (body,) = played.bodies
            assert {key: body[key] for key in request} == request, name


@every_way
async def test_the_watcher_changes_nothing(server, proxied, api, stream):
    async with proxied(NO_REPAIRS) as (_, send):
        for name, case in BAD.items():
            played = play(server, api, case.turn, SOUND)
            request = request_for(api, **case.asked, stream=stream)
            assert ((await send(request, api)).response, played.bodies) == (played.first_bytes, [request]), name


@pytest.mark.parametrize(
    ("step", "case"),
    [
        ("think_tags", "think tags in the text"),
        ("text_calls", "bare JSON"),
        ("arguments", "a wrong type"),
        ("shape", "no id"),
        ("recover", "thinking alone"),
    ],
)
async def test_each_step_stands_alone_and_says_that_it_acted(server, proxied, http, step, case):
    (flag,) = [repair.flag for repair in REPAIRS if repair.name == step]
    play(server, "chat", BAD[case].turn)
    async with proxied(with_repairs(ProxySettings(), {step: False, "recover": False})) as (proxy, _):
        assert "X-Swarm-Repairs" not in (await http.post(url_of(proxy, "chat"), json=request_for("chat"))).headers
    async with proxied(with_repairs(NO_REPAIRS, {step: True})) as (proxy, _):
        play(server, "chat", BAD[case].turn, SOUND)
        assert (await http.post(url_of(proxy, "chat"), json=request_for("chat"))).headers["X-Swarm-Repairs"] == flag
        play(server, "chat", BAD[case].turn, SOUND)
        streamed = await http.post(url_of(proxy, "chat"), json=request_for("chat", stream=True))
        assert f": X-Swarm-Repairs: {flag}\n\n" in await streamed.text()


@every_way
async def test_every_try_is_recorded_with_what_the_client_got(server, proxied, tmp_path, api, stream):
    played = play(server, api, STOP, STOP, SOUND)
    async with proxied(None, tmp_path) as (proxy, _):
        assert (await ask(proxy.url, api, stream, request_for(api))).tokens == 3 * TOKENS
    first, *further = judged = list(judge_recording(open_run(tmp_path)))
    assert [each.verdict.symptom for each in judged] == ["think_only", "think_only", "ok"]
    assert [each.attempt.asked_by for each in further] == ["recover"] * 2
    delivery = first.attempt.delivery
    assert (delivery.symptom, delivery.repairs, delivery.tries, delivery.extra_tokens) == ("ok", ("recover",), 2, 20)
    assert [(call.name, json.loads(call.arguments)) for call in delivery.calls] == CALLED
    assert played.bodies[1] == played.bodies[0]
    assert "no text and no tool call" in json.dumps(played.bodies[2]) and "Read a.py." in json.dumps(played.bodies[2])


@pytest.mark.parametrize(
    ("turn", "fields", "note"),
    [
        (STOP, {"temperature": 0}, "no text and no tool call"),
        (BAD["a tool that was not offered"].turn, {}, "open_file"),
        (BAD["a required argument missing"].turn, {}, "path"),
    ],
)
async def test_a_note_joins_the_last_turn_where_the_same_request_would_fail_again(server, proxied, turn, fields, note):
    played = play(server, "chat", turn, SOUND)
    async with proxied() as (_, send):
        await send(request_for("chat", made=SEND, **fields))
    first, second = played.bodies
    assert second | {"messages": second["messages"][:-1]} == first | {"messages": first["messages"][:-1]}
    assert second["messages"][-1]["content"].startswith("Done.") and note in second["messages"][-1]["content"]


@every_way
@pytest.mark.parametrize("turn", [STOP, BAD["a tool that was not offered"].turn], ids=["a stop", "a broken call"])
async def test_the_client_gets_the_servers_own_failure_when_the_tries_are_spent(server, proxied, api, stream, turn):
    played = play(server, api, turn, Turn("Again."))
    async with proxied() as (proxy, _):
        got = await ask(proxy.url, api, stream, request_for(api))
    assert (got.text, [name for name, _ in got.calls], got.finish) == (
        "",
        [name for name, _ in turn.calls],
        turn.ending,
    )
    assert (got.tokens, len(played.bodies), proxy.counters["replies_not_recovered"]) == (4 * TOKENS, 4, 1)


@every_way
@pytest.mark.parametrize("status", [429, 503])
async def test_a_server_in_trouble_is_not_asked_again(server, proxied, api, stream, status):
    async with proxied() as (proxy, send):
        played = play(server, api, error_answer(status, "Busy."))
        assert ((await send(request_for(api, stream=stream), api)).status, len(played.bodies)) == (status, 1)
        played = play(server, api, STOP, error_answer(status, "Busy."))
        got = await ask(proxy.url, api, stream, request_for(api))
        assert (got.reasoning, got.finish, len(played.bodies)) == (THOUGHT, "stop", 2)


async def test_tries_that_fail_use_up_a_budget_and_those_that_cure_do_not(server, proxied):
    async with proxied() as (proxy, send):
        for _ in range(60):
            play(server, "chat", STOP, SOUND)
            assert assemble(await send(request_for("chat"))).calls
        played = play(server, "chat", STOP)
        for _ in range(60):
            await send(request_for("chat"))
    assert FULL <= len(played.bodies) - 60 <= FULL + 10
    assert proxy.counters["tries_withheld"]


@every_way
async def test_a_retried_call_that_was_just_made_is_never_delivered(server, proxied, api, stream):
    played = play(server, api, Turn(), Turn(calls=((SEND[0], '{"text":"It is done."}'),)), pause=0.01)
    async with proxied(ProxySettings(hold_seconds=0.02)) as (proxy, _):
        got = await ask(proxy.url, api, stream, request_for(api, made=SEND))
    assert (got.calls, got.finish, len(played.bodies)) == ([], "stop", 2)


@pytest.mark.parametrize(
    "text",
    [
        f"I will not run this:\n{DELETE}",
        f"For example, you can write {DELETE}",
        TAGGED.replace("40", "0"),
        TAGGED.replace("a.py", "/etc/passwd"),
        TAGGED.replace("read_file", "open_file"),
    ],
    ids=["refused", "an example", "out of range", "against a pattern behind $ref", "not offered"],
)
async def test_a_doubtful_call_in_the_text_is_asked_for_again(server, proxied, text):
    played = play(server, "chat", Turn(text=text), Turn(text="No."))
    async with proxied() as (proxy, _):
        got = await ask(proxy.url, "chat", False, request_for("chat"))
    assert (got.calls, got.text, len(played.bodies)) == ([], "No.", 2)


@every_way
async def test_a_second_preamble_is_left_out_and_a_second_answer_is_not(server, proxied, api, stream):
    broken = Turn(text="I will read it.", calls=(("open_file", "{}"),))
    async with proxied() as (proxy, _):
        play(server, api, broken, Turn(THOUGHT, "Let me read.", (READ,)), pause=APART)
        got = await ask(proxy.url, api, stream, request_for(api))
        assert (got.text, got.calls) == ("I will read it." if stream else "Let me read.", CALLED)
        play(server, api, broken, Turn(text="I cannot."), pause=APART)
        got = await ask(proxy.url, api, stream, request_for(api))
        assert (got.text, got.calls) == ("I will read it.\n\nI cannot." if stream else "I cannot.", [])


@every_way
async def test_thinking_with_only_a_closing_tag_loses_the_tag(server, proxied, api, stream):
    play(server, api, Turn(text=f"{THOUGHT}\n</think>\n\nIt is fine."), pause=APART)
    async with proxied() as (proxy, _):
        got = await ask(proxy.url, api, stream, request_for(api))
    assert got.text.endswith("It is fine.") and "think>" not in got.text + got.reasoning
    assert stream or (got.reasoning, got.text) == (THOUGHT, "It is fine.")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("tags", ["<reasoning>{}</reasoning>", "[THINK]{}[/THINK]", "<seed:think>{}</seed:think>"])
async def test_other_think_tags_become_reasoning_too(server, proxied, stream, tags):
    play(server, "chat", Turn(text=tags.format(THOUGHT) + "It is fine."), pause=APART)
    async with proxied() as (proxy, _):
        got = await ask(proxy.url, "chat", stream, request_for("chat", tools={}))
    assert (got.reasoning, got.text) == (THOUGHT, "It is fine.")


@every_api
async def test_an_answer_that_broke_off_is_not_given_a_second_one(server, proxied, api):
    played = play(server, api, Turn(THOUGHT, "The file begins with a", is_cut=True), SOUND)
    async with proxied() as (_, send):
        exchange = await send(request_for(api, stream=True), api)
    assert (exchange.response, len(played.bodies)) == (played.first_bytes, 1) and exchange.fault


def stalled(turn, api, events_left_out, pause=0):
    events = turn.answer(api, True).chunks[:-events_left_out]
    return Answer([part for each in events for part in (each, pause)] if pause else events, ending="stall")


async def arrives(response, *pieces):
    received = b""
    async with asyncio.timeout(20):
        while not all(piece in received for piece in pieces):
            received += await response.content.readany()
    return received


@every_api
@pytest.mark.parametrize(
    ("turn", "last"),
    [
        (Turn("Is a < b? MARK!"), b"MARK!"),
        (Turn(THOUGHT, "{x} [y]: <b>MARK!"), b"!"),
        (Turn(text="<think>Hm.  MARK!"), b"K!"),
        (Turn(text='{"sum": 1, "MARK!'), b"K!"),
        (Turn(text="The <tool_call> tag is used by MARK!"), b"!"),
        (Turn(f"{DELETE} No, MARK!"), b"!"),
    ],
)
@pytest.mark.parametrize("pause", [0, 0.002], ids=["together", "one by one"])
async def test_reasoning_and_plain_text_stream_at_once(server, proxied, http, api, turn, last, pause):
    """`last` is the server's last piece, since the proxy joins pieces only where they come together."""
    play(server, api, stalled(turn, api, 3, pause))
    async with proxied(ProxySettings(hold_seconds=600)) as (proxy, _):
        await arrives(await http.post(url_of(proxy, api), json=request_for(api, stream=True)), last)


@every_api
@pytest.mark.parametrize("turn", [SOUND, Turn(text=TAGGED)], ids=["a call", "a call in the text"])
async def test_a_call_is_held_only_so_long(server, proxied, http, api, turn):
    play(server, api, stalled(turn, api, 3))
    async with proxied(ProxySettings(hold_seconds=0.05)) as (proxy, _):
        await arrives(await http.post(url_of(proxy, api), json=request_for(api, stream=True)), b"40")


@every_api
@pytest.mark.parametrize(
    "case", ["no id", "no index or type", "the finish reason stop after a call", "arguments encoded twice"]
)
async def test_a_slow_call_is_cured_too(server, proxied, api, case):
    async with proxied(ProxySettings(hold_seconds=0.06)) as (proxy, _):
        play(
            server,
            api,
            Turn(calls=BAD[case].turn.calls, finish=BAD[case].turn.finish, without=BAD[case].turn.without),
            pause=0.015,
        )
        got = await ask(proxy.url, api, True, request_for(api))
    assert (got.calls, got.finish, all(got.call_ids)) == (CALLED, "tool_calls", True)


@every_api
async def test_a_slow_healthy_call_keeps_its_bytes_also_in_a_further_try(server, proxied, api):
    async with proxied(ProxySettings(hold_seconds=0.06)) as (proxy, send):
        played = play(server, api, Turn(calls=(READ, SEND)), pause=0.01)
        assert (await send(request_for(api, stream=True), api)).response == played.first_bytes
        play(server, api, Turn(), Turn(calls=(READ, SEND)), pause=0.01)
        assert (await ask(proxy.url, api, True, request_for(api))).calls == [*CALLED, (SEND[0], json.loads(SEND[1]))]


@every_api
async def test_events_go_out_while_a_try_is_silent_and_a_hang_up_ends_it(server, proxied, http, api):
    played = play(server, api, STOP, Answer([], ending="stall"))
    async with proxied(ProxySettings(keep_alive_seconds=0.02)) as (proxy, _):
        async with http.post(url_of(proxy, api), json=request_for(api, stream=True)) as response:
            received = await arrives(response, b": waiting for the whole reply\n\n")
            assert b"data: " in received.partition(b": waiting")[2]
        async with asyncio.timeout(20):
            while not proxy.counters["clients_left"]:
                await asyncio.sleep(0.01)
    assert len(played.bodies) == 2


@every_api
async def test_a_loop_is_stopped_early(server, proxied, api):
    looping = stalled(Turn("Wait, let me check that again. " * 400), api, 4)
    async with proxied() as (proxy, _):
        play(server, api, looping, SOUND)
        assert (await ask(proxy.url, api, True, request_for(api))).calls == CALLED
        played = play(server, api, looping)
        assert ((await ask(proxy.url, api, True, request_for(api))).finish, len(played.bodies)) == ("length", 4)


async def test_an_error_that_breaks_a_generation_off_is_cured_and_a_refusal_is_passed_on(server, proxied):
    failure = event({"error": {"message": "The parser raised.", "code": 500}})
    async with proxied() as (proxy, send):
        play(server, "chat", Answer([*STOP.answer("chat", True).chunks[:-3], failure]), SOUND)
        assert (await ask(proxy.url, "chat", True, request_for("chat"))).calls == CALLED
        play(server, "chat", Answer([failure]), SOUND)
        assert (await send(request_for("chat", stream=True))).response == failure


@pytest.mark.parametrize("fields", [{}, {"store": True}])
async def test_a_stored_response_is_never_contradicted(server, proxied, fields):
    request = {key: value for key, value in request_for("responses").items() if key != "store"} | fields
    async with proxied() as (proxy, send):
        played = play(server, "responses", Turn(text=TAGGED), SOUND)
        assert (await send(request | {"stream": True}, "responses")).response == played.first_bytes
        played = play(server, "responses", Turn(text=TAGGED), SOUND)
        got = await ask(proxy.url, "responses", False, request)
    assert (got.calls, got.id) == (CALLED, json.loads(played.answers[1].chunks[0])["id"])
    assert played.bodies[0] == played.bodies[1]


async def test_a_server_that_says_it_has_not_stored_the_response_gets_every_cure(server, proxied):
    stop = STOP.answer("responses", True)
    response_id = re.search(rb"resp_\d+", stop.chunks[0])[0].decode()
    server.routes[f"/v1/responses/{response_id}"] = lambda body: error_answer(404, f"No response `{response_id}`.")
    play(server, "responses", stop, SOUND)
    request = {key: value for key, value in request_for("responses").items() if key != "store"}
    async with proxied() as (proxy, _):
        assert (await ask(proxy.url, "responses", True, request)).calls == CALLED


@pytest.mark.parametrize("stream", [True, False])
async def test_custom_and_namespaced_tools_keep_their_kinds(server, proxied, stream):
    (read, *_), api = request_for("responses")["tools"], "responses"
    tools = [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "files", "tools": [read]}]
    request = request_for(api, stream=stream) | {"tools": tools}
    custom = {"type": "custom_tool_call", "id": "ctc", "call_id": "c", "name": "patch", "input": "*** Begin"}
    whole = {"id": "resp_c", "object": "response", "status": "completed", "output": [custom]}
    patching = Answer([RESPONSES.as_stream(whole, {})]) if stream else json_answer(whole)
    async with proxied() as (_, send):
        play(server, api, Turn(text='<tool_call>{"name": "patch", "arguments": {"input": "x"}}</tool_call>'), patching)
        exchange = await send(request, api)
        assert [(call.freeform, call.arguments) for call in assemble(exchange).calls] == [(True, "*** Begin")]
        assert b'"function_call"' not in exchange.response
        play(server, api, Turn(text=TAGGED.replace("read_file", "files__read_file")))
        assert [(call.namespace, call.name) for call in assemble(await send(request, api)).calls] == [
            ("files", READ[0])
        ]


PIECES = ["<think>", "</think>", TAGGED, BARE, "<tool_call>", "</tool_call>", "```", "`", "\n", " So. ", "<", "{", "é"]
WORDS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
TURNS = st.builds(
    Turn,
    WORDS,
    WORDS,
    st.lists(st.sampled_from([READ, SEND, ("read_file", '"{'), ("open", "{}")]), max_size=2, unique=True).map(tuple),
    st.sampled_from([None, None, "stop", "length"]),
    st.sampled_from([(), (), ("id",)]),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(st.sampled_from(APIS), st.booleans(), st.lists(TURNS, min_size=1, max_size=2))
async def test_any_reply_passes_unchanged_or_becomes_a_well_formed_one(server, proxied, api, stream, turns):
    played = play(server, api, *turns, SOUND)
    async with proxied() as (_, send):
        exchange = await send(request_for(api, stream=stream), api)
    sent = replace(exchange, response=played.first_bytes)
    verdict, reply = judge(assemble(sent), terms=read_terms(sent)), assemble(exchange)
    if verdict.symptom == "ok":
        assert (exchange.response, len(played.bodies)) == (played.first_bytes, 1)
    assert (reply.error, reply.cut) == (None, None)
    assert exchange.response == played.first_bytes or not (reply.shape_faults or disagreeing_account(reply))
    assert not any(call.name == "delete_file" for call in reply.calls)
