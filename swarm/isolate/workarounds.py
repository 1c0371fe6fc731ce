"""What may get an answer where no change to the request removes the fault. None of these names a cause.

They share a false-alarm rate of 5% of their own. The advice is the default proxy if it passed, and otherwise
the first that passed, where possible without a failure.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from replay_formats import ReplayFormat, RequestOptions
from swarm.agents.prompts import NUDGE
from swarm.diagnose import CAUSES, Cause, Deployment, Party, Remedy
from swarm.diagnose.remedies import filled_in
from swarm.diagnose.vocabulary import PROXY_COMMAND
from swarm.formats import Format
from swarm.isolate.request import RawRequest
from swarm.isolate.result import Confirmation, Isolation, VariantResult
from swarm.isolate.search import Candidate, FreshTest, Search
from swarm.isolate.trials import ReplayArm, Trials
from swarm.isolate.variants import UNARY
from swarm.repairs import REPAIRS
from swarm.repairs.settings import NO_REPAIRS, ProxySettings, with_repairs
from swarm.wire.apis import agent_api

_PROXY = "proxy"
_ODDS = 0.5
_COOL, _WARM = 0.3, 0.7


@dataclass(frozen=True)
class Workaround:
    arm: ReplayArm
    change: str
    remedy: Remedy


def workarounds_for(baseline: ReplayArm, cause: Cause, format: Format | None) -> Iterator[Workaround]:
    """Those that apply. The proxy comes first, since it needs no change to the client."""
    request, loaded = baseline.request, baseline.loaded
    remedy = Remedy("Put the proxy before the server. It needs no flag.", (PROXY_COMMAND,))
    yield Workaround(ReplayArm(_PROXY, request, loaded, ProxySettings(format=format)), "the default proxy", remedy)
    for repair in REPAIRS:
        if not repair.on_by_default and repair.name != UNARY and (cause == "unknown" or cause in repair.cures):
            settings = with_repairs(replace(NO_REPAIRS, format=format), {repair.name: True})
            advice = f"Put the proxy before the server, and have it {repair.description}. {repair.cost}"
            remedy = Remedy(advice, (f"{PROXY_COMMAND} --no-repairs --{repair.flag}",))
            arm = ReplayArm(repair.name, request, loaded, settings)
            yield Workaround(arm, f"the proxy's `--{repair.flag}`", remedy)
    if not CAUSES[cause].culprit.is_serving:
        for name, (change, advice, apply) in _IN_THE_REQUEST.items():
            if (changed := apply(request)) != request:
                arm = ReplayArm(name, changed, loaded, with_placebos=apply is _nudged)
                yield Workaround(arm, change, Remedy(advice))


async def work_around(
    result: Isolation, trials: Trials, baseline: ReplayArm, workarounds: list[Workaround], deployment: Deployment
) -> None:
    """Test every workaround as a cure is tested, and make the best of those that pass the result's advice."""
    search = Search(trials, baseline, [Candidate(each.arm, _ODDS) for each in workarounds])
    passed: dict[str, FreshTest] = {}
    while test := await search.find_cure():
        passed[test.variant] = test
        search.candidates = [each for each in search.candidates if each.arm.name != test.variant]
    result.workarounds = [VariantResult.of(trials, each.arm.name, each.change) for each in workarounds]
    for row in result.workarounds:
        row.status = "helps" if row.name in passed else row.status
    conclusion = result.conclusion
    if helpful := [each for each in workarounds if each.arm.name in passed]:
        best = min(helpful, key=lambda each: each.arm.name != _PROXY and trials.tally(each.arm.name).failures > 0)
        result.confirmation, conclusion.workaround = Confirmation.of(passed[best.arm.name]), best.arm.name
        conclusion.commands = [*filled_in(best.remedy, deployment).commands]
        is_open = conclusion.verdict != Party.MODEL
        conclusion.advice = f"{best.remedy.text} As for the cause: {conclusion.advice}" if is_open else best.remedy.text
    elif trials.tally(_PROXY).failures:
        conclusion.advice += " The proxy was tried, and was not shown to help with this request."
        (in_vain,) = filled_in(workarounds[0].remedy, deployment).commands
        conclusion.commands = [command for command in conclusion.commands if command != in_vain]


def _nudged(request: RawRequest) -> RawRequest:
    nudged = RawRequest(request.api, agent_api(request.api).form.with_instruction(request.body, NUDGE))
    return nudged if request.may_choose_freely else request


def _at_another_temperature(request: RawRequest) -> RawRequest:
    given = request.body.get("temperature")
    return request.with_fields({"temperature": _WARM if isinstance(given, int | float) and given <= _COOL else _COOL})


def _with_a_call_required(request: RawRequest) -> RawRequest:
    options = RequestOptions(model=None, tool_choice="required")
    required = agent_api(request.api).build_body([], ReplayFormat(), options)["tool_choice"]
    return request.with_fields({"tool_choice": required}) if request.tools and request.may_choose_freely else request


_IN_THE_REQUEST: dict[str, tuple[str, str, Callable[[RawRequest], RawRequest]]] = {
    "nudge": ("a nudge in the system prompt", f"Add this to the system prompt: {NUDGE}", _nudged),
    "temperature": (
        f"a temperature of {_COOL}, or {_WARM} where it was that low",
        f"Set the temperature to {_COOL}, or to {_WARM} if it is that low already.",
        _at_another_temperature,
    ),
    "tool-choice": (
        "`tool_choice` set to require a call",
        "Require a call with `tool_choice`. That forbids a final answer, so use it only to retry a failed step.",
        _with_a_call_required,
    ),
}
