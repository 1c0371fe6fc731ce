"""Sample again what follows a reply's thinking, many times in one request.

Thinking is most of a reply's cost. Where the model errs only after it, a few tokens show whether it did so again. So
one replay's endings tell as much as dozens of whole replies. Every replay has its own fresh thinking.
"""

from dataclasses import dataclass

from swarm.diagnose import Cause
from swarm.formats import Format, reader_of
from swarm.isolate.replayer import Replayer
from swarm.isolate.request import RawRequest
from swarm.isolate.selection import VariantSelection
from swarm.isolate.trials import BASELINE, FailureKind, Tally, failure_of
from swarm.session.thinking import prompt_of, thinking_after
from swarm.wire import Reply
from swarm.wire.apis import COMPLETIONS, agent_api
from swarm.wire.documents import Json, json_object, objects

ENDINGS = 32
# The tokens within which each fault shows.
_LENGTHS: dict[Cause, int] = {"eos_after_think": 8, "bad_call_id": 48, "unknown": 48}
_HEALTHY_REPLIES_TRIED = 2
# Above this, whole replies prove a cause in as few requests.
_HIGHEST_RATE = 0.4


@dataclass(frozen=True)
class Endings:
    replayer: Replayer
    format: Format
    cause: Cause

    @classmethod
    async def where_they_show(cls, failure: FailureKind, selection: VariantSelection) -> "Endings | None":
        """None unless a healthy reply's endings fail now and then, which shows that the thinking does not decide."""
        format, baseline, prompt = selection.format, selection.baseline, selection.prompts.get(BASELINE)
        is_after_thinking = failure.symptom in ("think_only", "lost_call") and failure.cause in _LENGTHS
        if not (is_after_thinking and format and prompt) or baseline.loaded:
            return None
        endings = cls(selection.replayer, format, failure.cause)
        for healthy in [each for each in selection.replies if not failure_of(each)][:_HEALTHY_REPLIES_TRIED]:
            seen = await endings._sample(baseline.request, prompt, healthy.attempt.reply, is_probe=True)
            if seen and seen.failures:
                return endings if seen.failures <= _HIGHEST_RATE * seen.replies else None
        return None

    async def after(self, request: RawRequest, reply: Reply) -> Tally | None:
        """None if no request was sent, and no replies if the server did not give them all."""
        prompt = await prompt_of(self.replayer.session.examiner, agent_api(request.api), request.body, reply)
        return await self._sample(request, prompt, reply, is_probe=False) if prompt else None

    async def _sample(self, request: RawRequest, prompt: list[int], reply: Reply, *, is_probe: bool) -> Tally | None:
        session, thinking = self.replayer.session, self.format.thinking
        if not (thinking and reply.reasoning.strip()):
            return None
        # White space after the close is left to the model, which can end its turn before it.
        thought = reply.reasoning.strip() + thinking.close.rstrip()
        tokens = await thinking_after(session.examiner, prompt, thought, self.format, session.model)
        body = (request.as_chat() or request).body
        if not (asking := tokens and session.examiner.source.continuing(body, prompt + tokens, _LENGTHS[self.cause])):
            return None
        self.replayer.probes += is_probe
        exchange = await session.client.send(
            COMPLETIONS.name, RawRequest(COMPLETIONS.name, asking | {"n": ENDINGS}).data
        )
        if len(choices := objects(json_object(exchange).get("choices"))) != ENDINGS:
            return Tally(0, 0)
        return Tally(sum(self._fails(thinking.open + thought, choice, body) for choice in choices), ENDINGS)

    def _fails(self, thought: str, choice: Json, request: Json) -> bool:
        written = reader_of(self.format).read(thought + str(choice.get("text") or ""))
        if written.calls or written.text.strip():
            return self.cause != "eos_after_think" and any(call.bad_id for call in written.calls)
        reason = choice.get("stop_reason")
        was_stopped = isinstance(reason, str) or reason in (request.get("stop_token_ids") or ())
        return self.cause != "bad_call_id" and choice.get("finish_reason") == "stop" and not was_stopped
