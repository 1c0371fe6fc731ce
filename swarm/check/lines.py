"""The lines of a check, in the order of the screen."""

from typing import NamedTuple

from swarm.diagnose import CAUSES, Remedy
from swarm.diagnose.vocabulary import PROXY_COMMAND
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
