"""Have the model go on from thinking that is already paid for, on `/v1/completions`.

That route has no parser, so the output is read by the model's format. The client will act on it: doubt means no.
"""

from typing import TYPE_CHECKING, Self

from swarm.diagnose.symptom import leaked_marker
from swarm.diagnose.verdicts import PROMPT_TAIL_TOKENS
from swarm.formats import Format, reader_of
from swarm.repairs.swallowed import swallowed_calls
from swarm.wire import Reply, assemble
from swarm.wire.apis import CHAT, COMPLETIONS, AgentApi
from swarm.wire.documents import Json, encode

if TYPE_CHECKING:
    from swarm.repairs.base import ReplyContext

_DEFAULT_LIMIT = 8192
# The model may not end again at once. More than one token could lengthen an answer such as "Yes".
_LEAST_TOKENS = 1


class Continuation:
    """The tries at one reply. `tokens` counts what they generated."""

    def __init__(self, context: "ReplyContext", dialect: Format, first: Reply, thought: str, request: Json) -> None:
        self._context, self._dialect, self._first, self._thought, self._request = (
            context,
            dialect,
            first,
            thought,
            request,
        )
        self.tokens = 0
        self.is_promising = True
        """It turns False once a try gives something other than an answer or another stop."""

    @classmethod
    async def prepare(cls, context: "ReplyContext", first: Reply) -> Self | None:
        """None where the format is unknown, a grammar was in force, or the server does not give the prompt."""
        api, dialect, examiner = context.api, context.model_dialect, context.examiner
        terms = api.read_terms(context.body)
        if not (dialect and (thinking := dialect.thinking) and terms):
            return None
        room = (terms.limit or _DEFAULT_LIMIT) - (first.usage.completion_tokens or 0) * bool(terms.limit)
        if terms.wants_json or terms.tool_choice not in (None, "auto") or room <= _LEAST_TOKENS:
            return None
        padded = thinking.close != thinking.close.lstrip()
        thought = (first.reasoning.strip() if padded else first.reasoning) + thinking.close
        # This costs the server nothing, so it comes first and finds out whether the engine can continue at all.
        if leaked_marker(first.reasoning) or await examiner.source.encode(thinking.close, first.model) is None:
            return None
        twin = api.as_chat(context.request)
        prompt, spent = await _prompt_of(context, CHAT if twin else api, twin or context.request, first)
        tail = await examiner.decode(prompt[-PROMPT_TAIL_TOKENS:], first.model) if prompt else None
        if not prompt or tail is None or (state := reader_of(dialect).prompt_state(tail)) == "closes":
            return None
        tokens = await examiner.source.encode(("" if state == "opens" else thinking.open) + thought, first.model)
        if not (
            request := tokens
            and examiner.source.continuing(twin or context.request, prompt + tokens, room, _LEAST_TOKENS)
        ):
            return None
        continuation = cls(context, dialect, first, thought, request)
        continuation.tokens = spent
        return continuation

    async def answer(self) -> Json | None:
        """One try. Gives a unary reply with the text and the calls that the model went on to write."""
        context, dialect = self._context, self._dialect
        raw = assemble(await context.resend(COMPLETIONS, encode(self._request)))
        self.tokens += raw.usage.completion_tokens or 0
        generated = self._thought + raw.text + dialect.end_tokens[0] * (not dialect.end_token_of(raw.text))
        written = reader_of(dialect).read(generated)
        calls = swallowed_calls(context.request, self._first, generated, dialect)
        whole = raw.ended_normally and not isinstance(raw.stop_reason, str) and written.closed_thinking
        understood = (
            reader_of(dialect).accounts_for(generated)
            and len(calls) == len(written.calls)
            and not leaked_marker(written.text)
        )
        self.is_promising = whole and understood
        text = written.text if written.text.strip() else ""
        return context.api.whole_reply(text, calls) if self.is_promising and (text or calls) else None


async def _prompt_of(
    context: "ReplyContext", api: AgentApi, request: Json, first: Reply
) -> tuple[list[int] | None, int]:
    """The prompt that the reply was billed for, and the tokens that finding it generated."""
    source, billed = context.examiner.source, first.usage.prompt_tokens
    if known := first.prompt_token_ids:
        return known, 0
    # Rendering does not always give what the route itself does, so it is trusted only if the counts agree.
    if billed and (rendered := await source.render(api, request)) and len(rendered) == billed:
        return rendered, 0
    probe = assemble(await context.resend(api, encode(api.with_limit(request, 1) | source.asking(api))))
    prompt = probe.prompt_token_ids
    return prompt if prompt and billed in (None, len(prompt)) else None, probe.usage.completion_tokens or 0
