"""The lines of a check in the order of the screen, and what it found. `--json` prints a `ServerCheck`."""

from typing import Literal, NamedTuple, TypeAlias

import msgspec

from swarm.diagnose import CAUSES, CauseFacts, Culprit, Remedy
from swarm.diagnose.vocabulary import PROXY_COMMAND
from swarm.engines.parser_advice import ParserAdvice
from swarm.wire.apis import AGENT_APIS

BURST_SIZE = 12


class LineFacts(NamedTuple):
    title: str
    if_provoked: Remedy | None = None
    """What to do if the model stops on this line's history, and on no ordinary one."""


_RESTORE_IDS = CAUSES["bad_call_id"].remedy
_DROP_FAILED_TURNS = Remedy(
    "Have the client leave failed attempts out of its history. For Kimi K2 the proxy drops them.", (PROXY_COMMAND,)
)
_KEEP_REASONING = Remedy("Have the client send each turn's reasoning back, in the field that the server used.")

LINES: dict[str, LineFacts] = {
    "answer": LineFacts("A plain answer"),
    "call": LineFacts("A tool call"),
    "two_calls": LineFacts("Two calls in one turn"),
    "long_arguments": LineFacts("Long arguments"),
    "non_ascii_arguments": LineFacts("Non-ASCII arguments"),
    "native_ids": LineFacts("Follow-up, native ids"),
    "sanitised_ids": LineFacts("Follow-up, sanitised ids", _RESTORE_IDS),
    "foreign_ids": LineFacts("Follow-up, foreign ids", _RESTORE_IDS),
    "failed_turn": LineFacts("Follow-up, failed turn kept", _DROP_FAILED_TURNS),
    "missing_reasoning": LineFacts("Follow-up, reasoning left out", _KEEP_REASONING),
    "broken_call": LineFacts("Follow-up, broken call kept"),
    "order_of_roles": LineFacts("Roles in an unusual order"),
    "reasoning": LineFacts("History's reasoning"),
    "reasoning_content": LineFacts("History's reasoning_content"),
    "thinking_off": LineFacts("Thinking off"),
    "schema": LineFacts("A JSON schema"),
    "tool_choice_none": LineFacts("tool_choice none"),
    "tool_choice_required": LineFacts("tool_choice required"),
    "streamed_against_unary": LineFacts("Streamed against unary"),
    "burst": LineFacts(f"A burst of {BURST_SIZE}"),
    **{f"{api.name}_api": LineFacts(f"{api.title} API") for api in AGENT_APIS.values()},
}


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
