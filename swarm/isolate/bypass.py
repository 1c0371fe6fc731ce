"""Go past the server's parsers: send a prompt's tokens to `/v1/completions`, and read the raw output ourselves."""

from collections.abc import Sequence
from dataclasses import dataclass

from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt
from swarm.diagnose.unparsed import read_unparsed
from swarm.diagnose.verdicts import judge_attempt
from swarm.formats import Format
from swarm.isolate.request import RawRequest
from swarm.wire.apis import COMPLETIONS
from swarm.wire.token_sources import TokenSource
from swarm.wire.token_sources.vllm import VllmTokens


def completions_request(request: RawRequest, prompt: list[int], limit: int, source: TokenSource) -> RawRequest:
    """The same sampling on the same prompt, in the words of the server's engine, or else in vLLM's."""
    body = (request.as_chat() or request).body
    asked = source.completing(body, prompt, limit) or VllmTokens.completing(body, prompt, limit)
    return RawRequest(COMPLETIONS.name, asked or {})


@dataclass(frozen=True)
class RawReader:
    """Judges a completion by what the model wrote, as if all of it that is readable had arrived."""

    format: Format
    thinks: bool
    """Whether the prompt leaves the thinking open. If not, output without a think marker is text."""
    stop_token_ids: Sequence[int] = ()
    """The request's own. Any other token that the server names as its reason to stop is one that ends a turn."""

    def judge(self, completion: JudgedAttempt) -> JudgedAttempt:
        attempt, raw = completion.attempt, completion.attempt.reply
        if completion.verdict.symptom in INFRASTRUCTURE:
            return completion
        # A step of several tokens can run past a stop string. Only the text ends where the server stopped.
        if attempt.generated is None or isinstance(raw.stop_reason, str):
            was_stopped = isinstance(raw.stop_reason, str) or raw.stop_reason in self.stop_token_ids
            attempt.generated = raw.text + (self.format.end_tokens[0] if raw.ended_normally and not was_stopped else "")
        attempt.unparsed = "thinking" if self.thinks else "text"
        read_unparsed(attempt, self.format)
        return JudgedAttempt(attempt, judge_attempt(attempt, self.format))
