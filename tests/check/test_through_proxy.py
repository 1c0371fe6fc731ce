"""What the check says that the proxy would cure, it does cure: the same check passes through the default proxy."""

import json

import pytest

from swarm.check.checker import check_server
from swarm.check.wording import cures
from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import ProxySettings
from swarm.session import Target
from swarm.wire import Endpoint
from tests.check.shapes import DOUBTFUL, FAULTS, HARMLESS
from tests.check.test_faults import STRICT_TEMPLATES, has_rewritten_ids
from tests.check.test_no_false_alarm import refuse_broken_arguments
from tests.check.test_parser_advice import no_reasoning_parser, no_tool_parser
from tests.check.test_shapes import APIS, cases
from tests.support.server import error_answer


@pytest.fixture
def compare(served, check, tmp_path):
    """Checks the server directly and through the proxy, and holds the second check to what the first foretold.

    `recurs` names the lines that only another sample could cure, and whose fault is in every sample.
    """

    async def run(restart=lambda: None, recurs=()):
        direct, _ = await check()
        restart()
        async with serve_proxy(Endpoint(served.url, None), ProxySettings()) as proxy:
            cured = await check_server(Target(Endpoint(proxy.url, None)), tmp_path / "proxied")
        left = {line.name for line in direct.failures if not line.proxy_would_cure or line.name in recurs}
        assert [(line.name, line.cause, line.evidence) for line in cured.failures if line.name not in left] == []
        for line in direct.failures:
            assert not line.proxy_would_cure or line.remedy.commands[0].startswith("swarm proxy --upstream http://")
        passed, still = ({line.name for line in each.checks if line.result == "pass"} for each in (direct, cured))
        assert passed <= still
        return direct, cured

    return run


@pytest.mark.parametrize("shape", cases([*FAULTS, *DOUBTFUL], lambda shape: shape.name == "shared_index"))
async def test_a_bad_shape(served, compare, shape):
    served.serve(*APIS)
    served.shape = shape
    # Without its block's start, a call has no name.
    await compare(recurs=["messages_api"] if str(shape) == "messages-streamed-no_block_start" else [])


@pytest.mark.parametrize("shape", cases(HARMLESS, lambda shape: str(shape) == "chat-streamed-sound"))
async def test_a_sound_server_is_not_harmed(served, compare, shape):
    served.serve(*APIS)
    served.shape = shape
    await compare()


@pytest.mark.parametrize("api", ["chat", pytest.param("responses", marks=pytest.mark.slow)])
@pytest.mark.parametrize("refused", cases(STRICT_TEMPLATES, lambda refused: refused == "a developer turn"))
async def test_a_strict_template(served, compare, refused, api):
    served.serve(api)
    served.refuses = lambda body: STRICT_TEMPLATES[refused](body) and error_answer(400, "Unexpected message role.")
    assert (await compare())[1].failures == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_refused", "error"),
    [
        (lambda turn: turn.get("content") is None, 'can only concatenate str (not "NoneType") to str'),
        (lambda turn: "reasoning" in turn, "messages.2.reasoning: Extra inputs are not permitted"),
        (lambda turn: "reasoning_content" in turn, "messages.2.reasoning_content: Extra inputs are not permitted"),
    ],
)
async def test_a_refused_field(served, compare, is_refused, error):
    served.refuses = lambda body: any(map(is_refused, body["messages"])) and error_answer(400, error)
    assert (await compare())[1].failures == []


async def test_a_refused_broken_call(served, compare):
    served.refuses = refuse_broken_arguments
    assert [any(line.warning for line in result.checks) for result in await compare()] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("reads", "is_cured"), [("reasoning", True), ("reasoning_content", False)])
async def test_a_reasoning_field_that_is_dropped(served, compare, reads, is_cured):
    served.reads = {reads}
    direct, cured = await compare()
    assert ([line.proxy_would_cure for line in direct.failures], cured.failures == []) == ([is_cured], is_cured)


def lose_second_call(body, output):
    del output.calls[1:]


def cut_arguments(body, output):
    output.calls = [(*call[:2], call[2][:8192]) for call in output.calls]


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [True, False])
@pytest.mark.parametrize("fault", [no_tool_parser, no_reasoning_parser, lose_second_call, cut_arguments])
async def test_a_faulty_parser(served, compare, fault, tokens):
    served.gives_tokens, served.server_does = tokens, fault
    recurs = ["long_arguments"] if fault is cut_arguments and not tokens else []
    direct, _ = await compare(recurs=recurs)
    assert not recurs or "only if another sample differs" in cures(direct)


@pytest.mark.parametrize("tokens", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_a_stop_on_rewritten_ids(served, compare, tokens):
    served.gives_tokens = tokens
    served.model_does = lambda body, output: has_rewritten_ids(body) and output.calls.clear()
    assert (await compare())[1].failures == []


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
async def test_a_stop_that_another_sample_cures(served, compare, api):
    stops = []

    def stop_at_first(body, output):
        if "notes/part-3.txt" in json.dumps(body) and not stops:
            stops.append(body)
            output.calls.clear()

    served.serve(api)
    served.model_does = stop_at_first
    direct, cured = await compare(restart=stops.clear)
    assert (len(direct.failures), cured.failures) == (1, [])
