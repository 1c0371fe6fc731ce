"""Decide which variants are worth replays: those that change the request, and the prompt if that is how they act."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarm.diagnose import Cause, JudgedAttempt
from swarm.diagnose.factors import Party
from swarm.formats import Format
from swarm.isolate.bypass import RawReader, completions_request, constrains_output
from swarm.isolate.replayer import Replayer
from swarm.isolate.reproduce import ALONE
from swarm.isolate.request import RawRequest
from swarm.isolate.search import Contender
from swarm.isolate.trials import BASELINE, ReplayArm, failure_of
from swarm.isolate.variants import COMPLETIONS, VARIANTS, Variant
from swarm.wire import assemble
from swarm.wire.apis import APIS

# The least that every server accepts on the Responses API.
_PROBE_TOKENS = 16
_LEAST_BYPASS_TOKENS = 2048
_FOREIGN_REPAIR_ODDS = 0.1


@dataclass
class Lineup:
    contenders: list[Contender] = field(default_factory=list)
    not_tested: dict[str, str] = field(default_factory=dict)
    """For each other variant, the reason."""
    prompts: dict[str, list[int]] = field(default_factory=dict)
    """The distinct prompts that the model saw, where the server tells."""


async def line_up(
    replayer: Replayer, baseline: ReplayArm, replies: Sequence[JudgedAttempt], dialect: Format | None
) -> Lineup:
    """`replies` are the baseline's so far. What their raw tokens prove sets each variant's odds."""
    proven = [failure.cause for failure in map(failure_of, replies) if failure and failure.cause != "unknown"]
    causes: Sequence[Cause] = proven or ["unknown"]
    selector = _Selector(replayer, baseline, replies, causes, dialect)
    await selector.read_baseline()
    for variant in VARIANTS:
        arm = await selector.arm_or_reason(variant)
        if isinstance(arm, str):
            selector.lineup.not_tested[variant.name] = arm
        else:
            selector.lineup.contenders.append(Contender(arm, selector.odds(variant), variant.after))
    return selector.lineup


@dataclass
class _Selector:
    replayer: Replayer
    baseline: ReplayArm
    replies: Sequence[JudgedAttempt]
    causes: Sequence[Cause]
    dialect: Format | None
    lineup: Lineup = field(default_factory=Lineup)
    _server_gives_prompts: bool = False

    async def read_baseline(self) -> None:
        request, prompt = self.baseline.request, None
        if self.replayer.token_ids:
            prompt = await self._prompt_of(request)
        billed = {sample.attempt.reply.usage.prompt_tokens for sample in self.replies}
        if prompt and request.as_chat() and len(prompt) not in billed:
            prompt = None  # The server makes another prompt of this request than of its twin.
        self._server_gives_prompts = bool(prompt)
        if prompt := prompt or await self._tokenized(request):
            self.lineup.prompts[BASELINE] = prompt

    async def arm_or_reason(self, variant: Variant) -> ReplayArm | str:
        arm = variant.arm(self.baseline)
        if variant.name == COMPLETIONS:
            return self._bypass()
        if variant.name == ALONE:
            return arm if self.baseline.loaded else "the baseline runs alone"
        if arm.request == self.baseline.request:
            return "it changes nothing in the request"
        if variant.repair and self.dialect and not variant.repair.fits(self.dialect):
            return f"it is for {variant.repair.family}, and this model writes {self.dialect.name}"
        if "length" in variant.suspect_in and "length" not in self.causes:
            return "the failure is not at the token limit"
        for other in self.lineup.contenders:
            if other.arm.request == arm.request:
                return f"the same request as {other.arm.name}"
        if variant.party is Party.CLIENT and self._server_gives_prompts:
            return await self._check_prompt(arm) or arm
        return arm

    def odds(self, variant: Variant) -> float:
        """A repair for one family is a long shot on a model that is not known to belong to it."""
        odds = fmean(map(variant.prior, self.causes))
        return min(odds, _FOREIGN_REPAIR_ODDS) if variant.repair and self.dialect is None else odds

    async def _check_prompt(self, arm: ReplayArm) -> str | None:
        prompt = await self._prompt_of(arm.request)
        twin = next((name for name, other in self.lineup.prompts.items() if other == prompt), None)
        if twin:
            return "it changes nothing in the prompt" if twin == BASELINE else f"the same prompt as {twin}"
        if prompt:
            self.lineup.prompts[arm.name] = prompt
        return None

    async def _prompt_of(self, request: RawRequest) -> list[int] | None:
        return assemble(await self.replayer.probe(_cut_short(request.as_chat() or request))).prompt_token_ids

    async def _tokenized(self, request: RawRequest) -> list[int] | None:
        """`/tokenize` does not always render as the chat route does, so its count must match the one billed."""
        request = request.as_chat() or request
        tokens = await self.replayer.examiner.source.render(APIS[request.api], request.body)
        billed = {sample.attempt.reply.usage.prompt_tokens for sample in self.replies} - {None}
        if isinstance(tokens, list) and not billed:
            billed = {assemble(await self.replayer.probe(_cut_short(request).unary())).usage.prompt_tokens}
        return tokens if isinstance(tokens, list) and billed == {len(tokens)} else None

    def _bypass(self) -> ReplayArm | str:
        request, replies = self.baseline.request, [sample.attempt.reply for sample in self.replies]
        if BASELINE not in self.lineup.prompts:
            return "the server does not give the prompt's tokens"
        if self.dialect is None:
            return "no dialect fits the model, so its raw output cannot be read"
        if constrains_output(request):
            return "the request constrains the output"
        stops = request.body.get("stop_token_ids")
        thinks = any(reply.reasoning for reply in replies)
        self.replayer.raw_reader = RawReader(self.dialect, thinks, stops if isinstance(stops, list) else ())
        longest = max(reply.usage.completion_tokens or len(reply.token_ids or ()) for reply in replies)
        limit = next(iter(request.limits.values()), max(_LEAST_BYPASS_TOKENS, 4 * longest))
        raw = completions_request(request, self.lineup.prompts[BASELINE], limit, self.replayer.examiner.source)
        return ReplayArm(COMPLETIONS, raw, self.baseline.loaded)


def _cut_short(request: RawRequest) -> RawRequest:
    return request.with_limit(_PROBE_TOKENS)
