"""One request of a check, and what came of it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from replay_formats import Conversation, Ids, RequestOptions
from swarm.check.prompts import TOOLS
from swarm.check.result import LineResult
from swarm.diagnose import JudgedAttempt, Verdict
from swarm.formats import Generation
from swarm.wire import Exchange, Reply
from swarm.wire.apis import AgentApi, api_of_reply

CLIENT_ERRORS, ANY_ERROR = (*range(400, 500), 501), range(400, 600)
REFUSALS = ("request_refused", "history_refused")


@dataclass(frozen=True)
class Grade:
    """What one reply, or a few together, say of the server."""

    result: LineResult
    detail: str = ""
    cause: str = "none"
    evidence: str = ""
    shown_by: Sequence["SentProbe"] = ()
    """The request that failed, then any that it was compared with."""
    warning: str = ""
    """A weakness that fails no line."""
    curable: bool = False
    """The default proxy acts on every failure behind this grade."""


@dataclass(frozen=True)
class PlannedProbe:
    """A request, for any API and model."""

    conversation: Conversation
    expect: Callable[["SentProbe"], Grade] = lambda sent: Grade("pass")
    """Grades a healthy reply: did it do what the probe is there to try?"""
    options: RequestOptions = field(default_factory=lambda: RequestOptions(model=None, tools=TOOLS))
    ids: Ids = "received"
    may_refuse: Container[int] = ()
    """The statuses with which a server may say that it lacks the feature."""
    may_pause: bool = False
    """The reply is long, and a server that holds a call back until its end may be silent for as long."""


@dataclass(eq=False)
class SentProbe:
    """A probe with its reply. `judged` is replaced once the raw tokens have been read."""

    probe: PlannedProbe
    api: AgentApi
    exchange: Exchange
    judged: JudgedAttempt
    unsent: str = ""
    """Why the request did not go out after all. Its exchange is then empty."""
    was_slow: bool = False
    """It took as long as we let any reply take, so it did not end by falling silent."""
    written: Generation | None = None
    """What the reply's own raw tokens hold, if a known format reads as many calls in them as arrived."""

    @property
    def reply(self) -> Reply:
        return self.judged.attempt.reply

    @property
    def verdict(self) -> Verdict:
        return self.judged.verdict

    @property
    def was_refused(self) -> bool:
        """Whether the server objected to the request. llama.cpp does so with a 500."""
        return self.verdict.cause in REFUSALS or self.exchange.status == 500

    @property
    def answered(self) -> bool:
        """Whether the reply is one of this API. Some servers give any path a web page, or an error, with status 200."""
        body, signature = self.exchange.response, self.api.signature
        is_own = signature is None or (bool(signature.search(body)) and api_of_reply(body) is self.api)
        return self.exchange.status == 200 and is_own
