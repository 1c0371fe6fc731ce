"""What may get an answer where no change to the request removes the fault. None of these names a cause.

They share a false-alarm rate of 5% of their own. The advice is the first that passed without a failure, or else the
first that passed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from replay_formats import ReplayFormat, RequestOptions
from swarm.agents.prompts import NUDGE
from swarm.diagnose import Cause
from swarm.diagnose.vocabulary import CAUSES, PROXY_COMMAND, Party, Remedy
from swarm.formats import Format
from swarm.isolate.request import RawRequest
from swarm.isolate.result import Confirmation, Isolation, VariantResult
from swarm.isolate.search import Candidate, FreshTest, Search
from swarm.isolate.trials import ReplayArm, Trials
from swarm.repairs import REPAIRS
from swarm.repairs.recovery import Recover
from swarm.repairs.settings import NO_REPAIRS, ProxySettings, with_repairs
from swarm.wire.apis import agent_api

_ODDS = 0.5
_COOL, _WARM = 0.3, 0.7
_PROXY = f"{PROXY_COMMAND} --no-repairs"


@dataclass(frozen=True)
class Workaround:
    arm: ReplayArm
    change: str
    remedy: Remedy


def workarounds_for(baseline: ReplayArm, cause: Cause, format: Format | None) -> list[Workaround]:
    """Those that apply, the best first: the proxy's change nothing in the client."""
    found = list(_through_the_proxy(baseline, cause, format))
    if not CAUSES[cause].culprit.is_serving:
        for name, (change, advice, apply) in _IN_THE_REQUEST.items():
            if (request := apply(baseline.request)) != baseline.request:
                found.append(Workaround(ReplayArm(name, request, baseline.loaded), change, Remedy(advice)))
    return found


async def work_around(result: Isolation, trials: Trials, baseline: ReplayArm, workarounds: list[Workaround]) -> None:
    """Test every workaround as a cure is tested, and make the best of those that pass the result's advice."""
    candidates, passed = [Candidate(each.arm, _ODDS) for each in workarounds], dict[str, FreshTest]()
    search = Search(trials, baseline, candidates)
    while test := await search.find_cure():
        passed[test.variant] = test
        search.go_on_with([candidate for candidate in candidates if candidate.arm.name not in passed])
    result.workarounds = [VariantResult.of(trials, each.arm.name, each.change) for each in workarounds]
    for row in result.workarounds:
        row.status = "helps" if row.name in passed else row.status
    if helpful := [each for each in workarounds if each.arm.name in passed]:
        best = min(helpful, key=lambda each: bool(trials.tally(each.arm.name).failures))
        conclusion, result.confirmation = result.conclusion, Confirmation.of(passed[best.arm.name])
        conclusion.workaround, conclusion.commands = best.arm.name, [*best.remedy.commands]
        is_open = conclusion.verdict == Party.NOT_ISOLATED
        conclusion.advice = f"{best.remedy.text} As for the cause: {conclusion.advice}" if is_open else best.remedy.text


def _through_the_proxy(baseline: ReplayArm, cause: Cause, format: Format | None) -> Iterator[Workaround]:
    request, plain = baseline.request, replace(NO_REPAIRS, format=format)

    def through(name: str, settings: ProxySettings, change: str, cost: str, flags: str) -> Workaround:
        remedy = Remedy(f"Put the proxy before the server, and have it {change}. {cost}", (f"{_PROXY} {flags}",))
        return Workaround(ReplayArm(name, request, baseline.loaded, settings), f"the proxy's `{flags}`", remedy)

    for repair in REPAIRS:
        # The repairs that are on by default, and the unary reply, are variants of their own.
        is_variant = repair.on_by_default or repair.name == "unary"
        suits = (cause == "unknown" or cause in repair.cures) and repair.fits(format)
        if is_variant or not suits or not repair.applies(agent_api(request.api), request.body):
            continue
        settings = with_repairs(plain, {repair.name: True})
        if not isinstance(repair, Recover):
            yield through(repair.name, settings, repair.description, repair.cost, f"--{repair.flag}")
            continue
        if format:
            yield through(repair.name, settings, "go on from the thinking", repair.cost, "--recover")
        retrying = replace(settings, continues=False)
        yield through("retry", retrying, "send a failed request again", repair.cost, "--recover --no-continue")


def _nudged(request: RawRequest) -> RawRequest:
    return RawRequest(request.api, agent_api(request.api).form.with_instruction(request.body, NUDGE))


def _at_another_temperature(request: RawRequest) -> RawRequest:
    given = request.body.get("temperature")
    return request.with_fields({"temperature": _WARM if isinstance(given, int | float) and given <= _COOL else _COOL})


def _with_a_call_required(request: RawRequest) -> RawRequest:
    options = RequestOptions(model=None, tool_choice="required")
    required = agent_api(request.api).build_body([], ReplayFormat(), options)["tool_choice"]
    return request.with_fields({"tool_choice": required}) if request.tools else request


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
