"""Decide which variants are worth replays: those that change the request, and the prompt if that is how they act."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from swarm.diagnose import Cause, JudgedAttempt
from swarm.formats import Format
from swarm.isolate.bypass import RawReader, completions_request
from swarm.isolate.replayer import Replayer
from swarm.isolate.request import RawRequest
from swarm.isolate.search import Candidate
from swarm.isolate.trials import ALONE, BASELINE, ReplayArm, failure_of
from swarm.isolate.variants import COMPLETIONS, VARIANTS, Variant
from swarm.wire import assemble
from swarm.wire.apis import APIS

_LEAST_BYPASS_TOKENS = 2048
_FOREIGN_REPAIR_ODDS = 0.1


@dataclass
class VariantSelection:
    replayer: Replayer
    baseline: ReplayArm
    replies: Sequence[JudgedAttempt]
    """The baseline's so far. What their raw tokens prove sets each variant's odds."""
    format: Format | None
    candidates: list[Candidate] = field(default_factory=list)
    not_tested: dict[str, str] = field(default_factory=dict)
    """For each other variant, the reason."""
    prompts: dict[str, list[int]] = field(default_factory=dict)
    """The distinct prompts that the model saw, where the server tells."""
    _server_gives_prompts: bool = False

    async def select(self) -> None:
        await self._read_baseline_prompt()
        proven = [each.cause for each in map(failure_of, self.replies) if each and each.cause != "unknown"]
        causes: Sequence[Cause] = proven or ["unknown"]
        for variant in VARIANTS:
            arm = self._bypass() if variant.name == COMPLETIONS else await self._arm_or_reason(variant, causes)
            if isinstance(arm, str):
                self.not_tested[variant.name] = arm
                continue
            odds = fmean(map(variant.prior, causes))
            if variant.repair and self.format is None:
                odds = min(odds, _FOREIGN_REPAIR_ODDS)
            self.candidates.append(Candidate(arm, odds, variant.after))

    async def _read_baseline_prompt(self) -> None:
        request = self.baseline.request
        prompt = await self._prompt_of(request) if self.replayer.token_ids else None
        billed = {sample.attempt.reply.usage.prompt_tokens for sample in self.replies}
        if prompt and request.as_chat() and len(prompt) not in billed:
            prompt = None  # The server renders this request unlike the Chat Completions one that stands for it.
        self._server_gives_prompts = bool(prompt)
        if prompt := prompt or await self._tokenized(request):
            self.prompts[BASELINE] = prompt

    async def _arm_or_reason(self, variant: Variant, causes: Sequence[Cause]) -> ReplayArm | str:
        arm = variant.arm(self.baseline)
        if variant.name == ALONE:
            return arm if self.baseline.loaded else "the baseline runs alone"
        if arm.request == self.baseline.request:
            return "it changes nothing in the request"
        if variant.repair and self.format and not variant.repair.fits(self.format):
            return f"it is for {variant.repair.family}, and this model writes {self.format.name}"
        if "length" in variant.suspect_in and "length" not in causes:
            return "the failure is not at the token limit"
        if twin := next((other.arm.name for other in self.candidates if other.arm.request == arm.request), None):
            return f"the same request as {twin}"
        if variant.changes_prompt and self._server_gives_prompts and (prompt := await self._prompt_of(arm.request)):
            if twin := next((name for name, other in self.prompts.items() if other == prompt), None):
                return "it changes nothing in the prompt" if twin == BASELINE else f"the same prompt as {twin}"
            self.prompts[arm.name] = prompt
        return arm

    async def _prompt_of(self, request: RawRequest) -> list[int] | None:
        return assemble(await self.replayer.probe((request.as_chat() or request).cut_short())).prompt_token_ids

    async def _tokenized(self, request: RawRequest) -> list[int] | None:
        """`/tokenize` does not always render as the chat route does, so its count must match the one billed."""
        request = request.as_chat() or request
        tokens = await self.replayer.session.examiner.source.render(APIS[request.api], request.body)
        billed = {sample.attempt.reply.usage.prompt_tokens for sample in self.replies} - {None}
        if isinstance(tokens, list) and not billed:
            billed = {assemble(await self.replayer.probe(request.cut_short().unary())).usage.prompt_tokens}
        return tokens if isinstance(tokens, list) and billed == {len(tokens)} else None

    def _bypass(self) -> ReplayArm | str:
        request, replies = self.baseline.request, [sample.attempt.reply for sample in self.replies]
        if BASELINE not in self.prompts:
            return "the server does not give the prompt's tokens"
        if self.format is None:
            return "no format fits the model, so its raw output cannot be read"
        if not request.may_choose_freely or request.body.get("parallel_tool_calls") is False:
            return "the request constrains the output"
        stops = request.body.get("stop_token_ids")
        thinks = any(reply.reasoning for reply in replies)
        self.replayer.raw_reader = RawReader(self.format, thinks, stops if isinstance(stops, list) else ())
        longest = max(reply.usage.completion_tokens or len(reply.token_ids or ()) for reply in replies)
        limit = next(iter(request.limits.values()), max(_LEAST_BYPASS_TOKENS, 4 * longest))
        raw = completions_request(request, self.prompts[BASELINE], limit, self.replayer.session.examiner.source)
        return ReplayArm(COMPLETIONS, raw, self.baseline.loaded)
