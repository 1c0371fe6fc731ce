"""What run folders, captures and other programs' records all come down to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec

from swarm.wire import Exchange, ReceivedCall, Reply, RequestTerms

LAB_MODEL_PREFIX = "swarm-lab/"
SCRIPTED_NOTICE = "The lab's model is scripted: its failure rate is an input, not a measurement of Kimi or any model."

Unparsed: TypeAlias = Literal["thinking", "text"]
"""What raw output begins in."""


class RunInfo(msgspec.Struct, kw_only=True):
    """What was run, and against what."""

    kind: str = "run"
    """Who made the record: `run`, `proxy`, `client`, `capture`, or an imported program's name."""
    created: float = 0.0
    """Seconds since the epoch."""
    endpoint: str | None = None
    model: str | None = None
    server_version: str | None = None
    dialect: str | None = None
    """The dialect that the user chose. None detects it."""
    format: dict[str, Any] | None = None
    """The model's `Format`, where one was given or learned."""
    settings: dict[str, Any] = {}
    """The run's settings, the seed among them."""
    engine: dict[str, Any] | None = None
    """How the server was started, if swarm started it. The diagnosis never reads this."""
    swarm_version: str | None = None

    @property
    def scripted(self) -> bool:
        """Whether the lab's scripted model gave the replies."""
        return (self.model or "").startswith(LAB_MODEL_PREFIX)


class Trace(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What it takes to follow an agent from one proxy to another."""

    histories: Annotated[tuple[bytes, ...], msgspec.Meta(min_length=1)]
    """Digests of what its agent may have sent before, and last that of its own history."""
    failure: str | None = None
    """The symptom, if the client would try again."""
    lead: bool = False


class TracedAttempt(msgspec.Struct, gc=False):
    """As much of an attempt as `Recording.traces` reads."""

    agent: str
    trace: Trace
    started: float = 0.0
    ended: float = 0.0


class Delivery(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What a proxy made of a client's request. It stands on the first attempt that the proxy made for it."""

    symptom: str = "ok"
    """That of the reply which the client was delivered."""
    repairs: tuple[str, ...] = ()
    """The names of the repairs that changed the request or the reply, in order."""
    tries: int = 0
    """The further requests that the proxy sent for it. Each is an attempt of its own, with `asked_by` set."""
    extra_tokens: int = 0
    """The tokens that those generated."""
    text: str | None = None
    """What the client got, where a repair changed the reply and the proxy keeps bodies. So are the `calls`."""
    calls: tuple[ReceivedCall, ...] = ()


@dataclass(slots=True, kw_only=True)
class Attempt:
    """One HTTP request and what came of it."""

    reply: Reply
    agent: str = "agent"
    step: int = 0
    """The agent's turn, from 0."""
    retry: int = 0
    """0 for a step's first attempt."""
    started: float = 0.0
    """Seconds since the epoch, like `ended`. 0 where the record has no times."""
    ended: float = 0.0
    generated: str | None = None
    """The reply's raw tokens as text, where they were decoded."""
    replayed: bool = False
    """`generated` is not this reply's, but that of a replay of its prompt which failed in the same way."""
    prompt_tail: str | None = None
    """The last tokens of the prompt as text. They are decoded for a reply with no text and no call."""
    unparsed: Unparsed | None = None
    """Set for a replay that went past the server's parsers, whose text is therefore raw output."""
    terms: RequestTerms | None = None
    """What the request asked for, where it is known."""
    exchange: Callable[[], Exchange | None] = lambda: None
    """Loads the bytes, which are large and seldom needed. An import has at most a rebuilt request."""
    abridged: Callable[[], Exchange | None] | None = None
    """Where that is cheaper: loads them without the history's earlier items. They still show settings and engine."""
    counted_as: tuple[str, str] | None = None
    """Where a proxy did not keep the bytes: the symptom and the cause that it found. The reply is then a stub."""
    counted_suspicions: tuple[str, ...] = ()
    """The suspicions that go with `counted_as`."""
    delivery: Delivery | None = None
    """Set on a proxy's first attempt for a client's request. `reply` is always what the server sent."""
    asked_by: str = ""
    """The repair that made this attempt. No client saw it, and it follows the attempt that has its `delivery`."""
    trace: Trace | None = None
    segment: RunInfo | None = None
    """In a proxy's folder with several segments: the header of its own, since a restart may change the model."""
    rebuilt: bool = False
    """Set where `exchange` works the request out from a client's log, which means reading that log again."""


class ProxyVerdict(NamedTuple):
    """What a proxy found when a reply passed."""

    symptom: str
    cause: str
    suspicions: tuple[str, ...] = ()
    model: str | None = None
    """The name in the request, if it is not to be the reply's."""


class AgentOutcome(msgspec.Struct, kw_only=True):
    agent: str
    completed: bool
    lead: bool = False
    """The lead or main agent, which the counts of agents leave out."""
    reason: str = ""
    """Why it was lost."""
    solved: bool | None = None
    """Whether the files and the answer meet the task's goal. None where the task has no known goal."""


class ClientLoad(msgspec.Struct, kw_only=True):
    """The load that the client reached, and whether it kept up."""

    peak_requests: int = 0
    """The most requests in flight at once."""
    mean_requests: float = 0.0
    lag_median: float = 0.0
    """How late the event loop ran a timer, in seconds."""
    lag_p99: float = 0.0
    lag_max: float = 0.0
    cpu_share: float = 0.0
    """The client's CPU time over the run's duration."""
    bottleneck: bool = False
    """The client was too busy to read replies as they came."""


class Table(msgspec.Struct):
    """A table that only one kind of record can give."""

    title: str
    columns: list[str]
    rows: list[list[str | int | float]]


@dataclass(kw_only=True)
class Recording:
    """The attempts of one run, capture or imported session."""

    source: str
    """Its path."""
    info: RunInfo
    attempts: Callable[[], Iterable[Attempt]]
    """Reads the attempts afresh at each call, one at a time."""
    outcomes: list[AgentOutcome] = field(default_factory=list)
    load: ClientLoad | None = None
    notes: list[str] = field(default_factory=list)
    """What the reader should know. Reading the attempts may add to them."""
    tables: list[Table] = field(default_factory=list)
    traces: Callable[[], Iterable[TracedAttempt]] | None = None
    """For a proxy's folder: reads its attempts' traces, without their bodies."""
    untraced_outcomes: list[AgentOutcome] = field(default_factory=list)
    """Those of `outcomes` that a release without traces wrote."""
