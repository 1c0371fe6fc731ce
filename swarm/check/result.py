"""What a check found. `--json` prints a `ServerCheck`."""

from typing import Literal, TypeAlias

import msgspec

from swarm.diagnose import CAUSES, CauseFacts, Culprit, Remedy
from swarm.diagnose.vocabulary import PROXY_COMMAND
from swarm.engines.parser_advice import ParserAdvice

LineResult: TypeAlias = Literal["pass", "fail", "skipped"]

CHECK_CAUSES: dict[str, CauseFacts] = {
    **{str(cause): facts for cause, facts in CAUSES.items()},
    "tools_refused": CauseFacts(
        "the server refuses a request that declares tools",
        Culprit.PARSER,
        Remedy("Start the server with this model's parsers, and with a chat template that takes tools."),
    ),
    "reasoning_dropped": CauseFacts(
        "earlier reasoning does not reach the prompt from this field",
        Culprit.PARSER,
        Remedy(
            "Have the client use the field that the server reads, or upgrade the server. For Kimi K2 the proxy copies "
            "the reasoning to the field that its `--reasoning-field` names.",
            (PROXY_COMMAND,),
        ),
    ),
    "setting_ignored": CauseFacts(
        "the server accepts a setting and does not enforce it",
        Culprit.SETTINGS,
        Remedy("Turn on the server's constrained decoding, or have the client check each reply itself."),
    ),
}
"""The causes of one reply's failure, and those that only a check can show."""


class CheckLine(msgspec.Struct, kw_only=True):
    """One line of the screen."""

    name: str
    result: LineResult
    cause: str = "none"
    """A key of `CHECK_CAUSES`. It is `none` unless the line failed."""
    title: str
    detail: str = ""
    """Always in swarm's own words, so that it can be published."""
    evidence: str = ""
    """It may quote the server or the model."""
    warning: str = ""
    """A weakness that does not fail the line."""
    api: str | None = None
    """That of the failing request."""
    proxy_would_cure: bool = False
    """The default `swarm proxy` acts on this failure. Where it asks the model again, that too may fail."""
    remedy: Remedy | None = None
    reproducer: str | None = None
    """The folder of a failing request, with a script that sends it again."""


class ReplyCount(msgspec.Struct, kw_only=True):
    """The replies that could be judged."""

    replies: int
    failed: int
    rules_out: float
    """A higher failure rate is ruled out with 95% confidence, if replies fail independently."""


class CheckedServer(msgspec.Struct, kw_only=True):
    """What the server turned out to be."""

    engine: str | None
    version: str | None
    model: str
    format: str | None
    format_origin: str | None
    apis: list[str]
    """Those that answer. The first got every probe."""
    raw_tokens: bool
    scripted: bool


class ServerCheck(msgspec.Struct, kw_only=True):
    """The result of `swarm check`."""

    requests: int
    """Every HTTP request, whatever its route."""
    checks: list[CheckLine]
    server: CheckedServer
    overall: ReplyCount
    burst: ReplyCount
    notes: list[str]
    parser_advice: ParserAdvice | None
    """Given where the server's parsers do not fit the model."""

    @property
    def failures(self) -> list[CheckLine]:
        return [line for line in self.checks if line.result == "fail"]
