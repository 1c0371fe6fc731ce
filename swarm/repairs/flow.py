"""One client's request on its way through the proxy: what the server sent for it, and what the client was delivered."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from replay_formats import AssistantTurn, ToolResult
from swarm.diagnose import JudgedAttempt, Verdict
from swarm.diagnose.billing import estimate_tokens
from swarm.diagnose.history import recent_turns
from swarm.formats import Format
from swarm.record import Attempt, Delivery
from swarm.repairs.budget import RetryBudget
from swarm.repairs.settings import ProxySettings
from swarm.session.examiner import Examiner
from swarm.session.model_format import ModelFormats
from swarm.wire import Exchange, ReceivedCall, Reply, RequestTerms
from swarm.wire.apis import AgentApi, WireApi
from swarm.wire.documents import Json, parse
from swarm.wire.memory import Memory


@dataclass(kw_only=True)
class ServerFacts:
    """What the flows to one server have learned of it, by model."""

    formats: ModelFormats
    budget: RetryBudget = field(default_factory=RetryBudget)
    call_tokens: Memory[list[int]] = field(default_factory=Memory)
    """The tokens of what a call starts with."""
    decodes_from: float = 0.0
    """Until this monotonic time no reply waits for its tokens to be decoded, since the server was too slow at it."""
    history_mends: Memory[tuple[str, ...]] = field(default_factory=Memory)


@dataclass(eq=False, kw_only=True)
class Try:
    """One request to the server, and what the repairs made of its reply."""

    attempt: Attempt
    exchange: Exchange
    answer: Reply
    """What the client would get. It is `attempt.reply` until a repair changes something."""
    verdict: Verdict | None = None
    """On what the server sent, once that is judged."""
    fault: Verdict = field(default_factory=lambda: Verdict("ok", "none"))
    """On `answer`."""
    repairs: list[str] = field(default_factory=list)
    """The names of those that changed `answer`."""
    is_examined: bool = False
    """Its raw tokens have been decoded, as far as the server allows."""
    was_dropped: bool = False
    """The server took the request, and closed the connection without a reply."""
    was_stopped: bool = False
    """The proxy ended it, because its thinking looped."""
    passed_text: bool = False
    passed_calls: bool = False
    """These have been streamed to the client, and cannot be taken back."""

    @property
    def is_mended(self) -> bool:
        return self.answer is not self.attempt.reply

    @property
    def generated_tokens(self) -> int:
        """A reply that broke off has no usage, and is estimated."""
        reply = self.attempt.reply
        words = reply.reasoning + reply.text + "".join(call.arguments for call in reply.calls)
        is_unfinished = reply.cut is not None or reply.error is not None
        counted = len(reply.token_ids or ()) if is_unfinished else reply.usage.completion_tokens
        return counted or len(reply.token_ids or ()) or estimate_tokens(words)


class Carrier(Protocol):
    """How a repair reaches the server, with the client's own key."""

    async def send(self, request: Json, asked_by: str) -> Try:
        """Send the client's request again, perhaps changed. What is sound in its reply streams to the client."""

    async def send_aside(self, api: WireApi, request: Json, asked_by: str) -> Try:
        """Send another request, of whose reply the client sees nothing."""


@dataclass(eq=False, kw_only=True)
class Flow:
    """Every repair works on this, and the record, the metrics and the live page read it."""

    route: WireApi
    body: bytes
    """The request as it first goes to the server."""
    request: Json = field(init=False)
    """The same as a document, with all that the repairs have mended."""
    terms: RequestTerms = field(init=False)
    stream_options: Json | None = None
    """Set where the client asked for a stream, and the server is asked for a whole reply."""
    settings: ProxySettings
    server: ServerFacts
    examiner: Examiner
    secrets: tuple[str, ...] = ()
    """The client's keys, which must not be shown or stored."""
    steps: frozenset[str] = frozenset()
    """The names of the repairs that are on, and that apply to this request."""
    repairs: list[str] = field(default_factory=list)
    """The names of those that changed the request or the reply, in order."""
    counters: Counter[str] = field(default_factory=Counter)
    tries: list[Try] = field(default_factory=list)
    delivered: Try | None = None
    """The try whose answer the client gets."""
    history_mends: dict[str, bool] = field(default_factory=dict)
    """Those made after a refusal, and whether each changed what the server said."""
    is_stored: bool = False
    """The server keeps its own copy of the reply, on which the client's next request may build."""

    def __post_init__(self) -> None:
        self.request, self.terms = parse(self.body), self.route.read_terms(self.body) or RequestTerms()

    @property
    def api(self) -> AgentApi:
        """Repairs see only flows that have one."""
        assert isinstance(self.route, AgentApi)
        return self.route

    @cached_property
    def model(self) -> str:
        """The name in the request. A client can put anything there."""
        return str(self.request.get("model") or "")

    @cached_property
    def format(self) -> Format | None:
        """It is set again if the server's template or the raw tokens tell more than the model's name."""
        return self.server.formats.known(self.model)

    @property
    def may_call(self) -> bool:
        return bool(self.terms.tools) and self.terms.tool_choice != "none"

    @cached_property
    def calls_just_made(self) -> list[ReceivedCall]:
        """Those whose results end the history."""
        turns = list(recent_turns(self.terms))
        while turns and isinstance(turns[-1], AssistantTurn) and turns[-1].failed:
            turns.pop()
        last = next((at for at in reversed(range(len(turns))) if isinstance(turns[at], AssistantTurn)), None)
        if last is None or not any(isinstance(turn, ToolResult) for turn in turns[last:]):
            return []
        turn = turns[last]
        assert isinstance(turn, AssistantTurn)
        return [ReceivedCall(call.id, call.name, call.arguments) for call in turn.calls]

    @property
    def attempts(self) -> list[JudgedAttempt]:
        """What the server sent. The first has the flow's `delivery`."""
        return [JudgedAttempt(each.attempt, each.verdict) for each in self.tries if each.verdict]

    def note(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs.append(repair)

    def delivery(self) -> Delivery:
        """What came of it for the client, once every try is judged."""
        first, *further = self.tries
        delivered = self.delivered or first
        symptom = (delivered.fault if delivered.is_mended else delivered.verdict or delivered.fault).symptom
        is_changed = delivered is not first or delivered.is_mended
        return Delivery(
            symptom=symptom,
            repairs=tuple(self.repairs),
            tries=len(further),
            extra_tokens=sum(each.generated_tokens for each in further),
            text=delivered.answer.text if is_changed else None,
            calls=tuple(delivered.answer.calls) if is_changed else (),
        )


def changed(
    reply: Reply, *, reasoning: str | None = None, text: str | None = None, calls: list[ReceivedCall] | None = None
) -> Reply:
    """The reply with these parts replaced, and with the ending that then fits. Writing it gives a sound shape."""
    answer = Reply(
        reasoning=reply.reasoning if reasoning is None else reasoning,
        text=reply.text if text is None else text,
        calls=reply.calls if calls is None else calls,
        finish_reason=reply.finish_reason,
        chat_finish_reason=reply.chat_finish_reason,
        stop_reason=reply.stop_reason,
        truncated=reply.truncated,
        cut=reply.cut if calls is None else None,
        usage=reply.usage,
        model=reply.model,
    )
    if calls is not None and not reply.truncated:
        answer.finish_reason, answer.chat_finish_reason = None, "tool_calls" if calls else "stop"
    return answer
