"""The chance that the model ends its turn where a failing reply did, under each prompt. It proves nothing.

It comes from the server's logprobs, which in vLLM are those before temperature and top-p. It only chooses the variant
that is sampled first. Scoring a whole reply would take prompt logprobs, for which a server may lack the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import exp

import msgspec

from swarm.diagnose import JudgedAttempt
from swarm.formats import Format
from swarm.formats.format import MAX_PATTERN_LENGTH, Thinking
from swarm.isolate.bypass import completions_request
from swarm.isolate.request import RawRequest
from swarm.isolate.search import Candidate
from swarm.isolate.selection import VariantSelection
from swarm.isolate.trials import BASELINE, FailureKind, ReplayArm, failure_of
from swarm.session.thinking import thinking_after
from swarm.wire.apis import CHAT
from swarm.wire.documents import Json, json_object, member, objects

_REAL_STOPS = ("eos_after_think", "eos_in_think")
_TOP = 20
"""The most that vLLM gives by default."""
_LEAST_THAT_EXPLAINS = 0.005
# What is left of the baseline's chance under a variant, and the factor by which that changes the variant's odds.
_REMOVED, _IF_REMOVED = 0.2, 30
_UNCHANGED, _IF_UNCHANGED = 0.8, 0.2


class EndChance(msgspec.Struct, frozen=True):
    chance: float
    at_most: bool = False
    """The end token was not among the likeliest, so this is the chance of the last that was."""


@dataclass
class EndChanceMeter:
    """All prompts are measured alike: continued with the failing reply's thinking, or else with fresh thinking."""

    selection: VariantSelection
    failed: JudgedAttempt
    format: Format
    thinking: Thinking
    _continuations: list[list[int]] = field(default_factory=list)
    _chances: dict[str, EndChance | None] = field(default_factory=dict)

    @classmethod
    def of(cls, selection: VariantSelection, failure: FailureKind) -> "EndChanceMeter | None":
        """None for a model that does not think."""
        format = selection.format
        thinkers = [each for each in selection.replies if each.attempt.reply.reasoning.strip()]
        failed = max(thinkers, key=lambda sample: failure_of(sample) == failure, default=None)
        return cls(selection, failed, format, format.thinking) if failed and format and format.thinking else None

    async def reweigh(self, candidates: list[Candidate]) -> None:
        """Change the odds of the likeliest candidates, up to the first under which the chance falls."""
        verdict = self.failed.verdict
        is_a_stop = verdict.symptom == "think_only" and verdict.cause in (*_REAL_STOPS, "unknown")
        baseline = await self.read(self.selection.baseline) if is_a_stop else None
        if baseline is None or baseline.at_most or baseline.chance < _LEAST_THAT_EXPLAINS:
            return
        for place, candidate in sorted(enumerate(candidates), key=lambda each: -each[1].prior):
            if candidate.arm.with_placebos and (changed := await self.read(candidate.arm)):
                if changed.chance <= _REMOVED * baseline.chance:
                    candidates[place] = replace(candidate, prior=candidate.prior * _IF_REMOVED)
                    return
                if changed.chance >= _UNCHANGED * baseline.chance:
                    candidates[place] = replace(candidate, prior=candidate.prior * _IF_UNCHANGED)

    async def read(self, arm: ReplayArm) -> EndChance | None:
        """None where the server gives no logprobs. An arm that leaves the prompt alone has the baseline's."""
        if not self._chances:
            self._continuations = await self._failing_output()
            baseline = await self._measure(self.selection.baseline)
            if baseline is None and self._continuations:
                self._continuations = []
                baseline = await self._measure(self.selection.baseline)
            self._chances[BASELINE] = baseline
        if self._chances[BASELINE] and arm.with_placebos and arm.name not in self._chances:
            self._chances[arm.name] = await self._measure(arm)
        return self._chances.get(arm.name, self._chances[BASELINE])

    async def _failing_output(self) -> list[list[int]]:
        """Its tokens up to each place where the turn could end. Empty if the prompts cannot be continued."""
        prompts, session, attempt = self.selection.prompts, self.selection.replayer.session, self.failed.attempt
        changed = [each.arm.name for each in self.selection.candidates if each.arm.with_placebos]
        if not prompts.keys() >= {BASELINE, *changed}:
            return []
        has_end_token = attempt.reply.token_ids and self.format.end_token_of(attempt.generated or "")
        if self.failed.verdict.cause in _REAL_STOPS and has_end_token:
            return [list(attempt.reply.token_ids or ())[:-1]]
        # A template may put white space after the close. The model can end its turn before that, or after it.
        closes = dict.fromkeys([self.thinking.close.rstrip(), self.thinking.close])
        thoughts = (attempt.reply.reasoning.strip() + close for close in closes)
        encoded = [
            await thinking_after(session.examiner, prompts[BASELINE], thought, self.format, session.model)
            for thought in thoughts
        ]
        return [tokens for tokens in encoded if tokens]

    async def _measure(self, arm: ReplayArm) -> EndChance | None:
        positions = [await self._next_token(arm, tokens) for tokens in self._continuations]
        positions = positions or await self._after_fresh_thinking(arm.request.as_chat() or arm.request)
        return self._before_any_word(positions) if positions and all(positions) else None

    async def _next_token(self, arm: ReplayArm, output: list[int]) -> dict[str, float]:
        source = self.selection.replayer.session.examiner.source
        asking = completions_request(arm.request, self.selection.prompts[arm.name] + output, 1, source)
        logprobs = await self._logprobs(asking.with_fields({"logprobs": _TOP}))
        return _chances(next(iter(objects(logprobs.get("top_logprobs"))), {}))

    async def _after_fresh_thinking(self, request: RawRequest) -> list[dict[str, float]]:
        """From one whole reply. It is unary, since a stream omits swallowed tokens."""
        if request.api != CHAT.name:
            return []
        logprobs = await self._logprobs(request.unary().with_fields({"logprobs": True, "top_logprobs": _TOP}))
        entries, written, positions = iter(objects(logprobs.get("content"))), "", []
        for entry in entries:
            written = f"{written}{entry.get('token')}"[-MAX_PATTERN_LENGTH:]
            if written.rstrip().endswith(self.thinking.close.strip()):
                break
        for entry in entries:
            others = objects(entry.get("top_logprobs"))
            positions.append(_chances({str(other.get("token")): other.get("logprob") for other in others}))
            if str(entry.get("token")).strip():
                break
        return positions

    async def _logprobs(self, request: RawRequest) -> Json:
        choices = objects(json_object(await self.selection.replayer.probe(request)).get("choices"))
        return member(choices[0], "logprobs") if choices else {}

    def _before_any_word(self, positions: Sequence[dict[str, float]]) -> EndChance:
        """The chance of an end at any of these positions, each of which follows white space at the one before."""
        total, at_most, reached = 0.0, True, 1.0
        for chances in positions:
            ends = [chance for token, chance in chances.items() if token.strip() in self.format.end_tokens]
            total, at_most = total + reached * sum(ends or [min(chances.values())]), at_most and not ends
            reached *= sum(chance for token, chance in chances.items() if token.isspace())
        return EndChance(min(total, 1.0), at_most)


def _chances(logprobs: Json) -> dict[str, float]:
    return {token: exp(min(logprob, 0)) for token, logprob in logprobs.items() if isinstance(logprob, int | float)}
