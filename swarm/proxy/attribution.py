"""Work out from the conversations alone which agent sent a request, at which step, and whether it leads others."""

import re
from collections.abc import Iterator, Sequence
from itertools import count, groupby

from xxhash import xxh3_64

from replay_formats import AssistantTurn, Message, OpaqueItem, UserMessage, without_failed_turns
from swarm.record import AgentOutcome
from swarm.record.agent_tracking import MAX_OPEN_CONVERSATIONS, AgentTracker, TrackedAgent
from swarm.record.types import Trace
from swarm.wire import Exchange, Reply
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import Json
from swarm.wire.events import text_in

_IDENTIFYING_KEYS = ("role", "content", "name", "input", "action", "output")
_RETRIED_SYMPTOMS = ("http_error", "cut", "truncated", "think_only", "empty", "broken_call")
# How kimi-code, Claude Code and Codex start sub-agents.
_DELEGATING_TOOLS = frozenset({"AgentSwarm", "Agent", "Task", "spawn_agent"})
# The lead of `swarm run` starts nobody: it only merges the reports.
_OUR_LEADS_TASK = re.compile(r"You lead \d+ agents, who each worked on a private copy")


class Conversations:
    """Follows the agents behind a proxy. Give it attempts in the order in which they ended."""

    def __init__(self, prefix: str = "agent-") -> None:
        self._tracker = AgentTracker()
        self._names = (f"{prefix}{number}" for number in count(1))

    def trace(
        self, request: Json, exchange: Exchange, reply: Reply, symptom: str, name: str | None = None
    ) -> tuple[TrackedAgent, Trace]:
        """The sender of a request whose reply the client saw with this symptom, and the trace for the record."""
        api = AGENT_APIS.get(exchange.api)
        history = without_failed_turns(api.form.read_history(request)) if api else []
        digests, turns = list(_digests(request, history)), _turn_starts(history)
        sender = self._tracker.follow(digests, exchange.started, exchange.ended, self._names.__next__, name)
        sender.step = len(turns)
        sender.lead = sender.lead or _leads(history, reply)
        sender.failure = symptom if symptom in _RETRIED_SYMPTOMS else None
        # The last step may have gone through another proxy.
        last_step = digests[turns[-1] - 1] if turns and turns[-1] else b""
        earlier = [digest for digest in dict.fromkeys([sender.extends, last_step]) if digest not in (b"", digests[-1])]
        return sender, Trace((*earlier, digests[-1]), sender.failure, sender.lead)

    def retire(self, keep: int = MAX_OPEN_CONVERSATIONS) -> Iterator[AgentOutcome]:
        """Forget all but the `keep` latest conversations, and give how each ended."""
        return self._tracker.retire(keep)


def _turn_starts(history: Sequence[Message]) -> list[int]:
    runs = groupby(range(len(history)), lambda position: _is_from_assistant(history[position]))
    return [next(positions) for is_turn, positions in runs if is_turn]


def _leads(history: Sequence[Message], reply: Reply) -> bool:
    earlier = (call.name for turn in history if isinstance(turn, AssistantTurn) for call in turn.calls)
    task = next((text_in(message.content) for message in history if isinstance(message, UserMessage)), "")
    called = {*earlier, *(call.name for call in reply.calls)}
    return bool(called & _DELEGATING_TOOLS or _OUR_LEADS_TASK.match(task))


def _is_from_assistant(message: Message) -> bool:
    return isinstance(message, AssistantTurn) or (
        isinstance(message, OpaqueItem) and str(message.item.get("type")).endswith("_call")
    )


def _digests(request: Json, history: list[Message]) -> Iterator[bytes]:
    """A digest of each beginning of the history."""
    running = xxh3_64()
    for message in history or [OpaqueItem({"content": request.get("prompt")})]:
        for words in (type(message).__name__, *_words(message)):
            running.update(words.encode(errors="surrogatepass") + b"\0")
        yield running.digest()


def _words(message: Message) -> list[str]:
    """What identifies a message. Ids, thinking and cache marks are left out, since clients rewrite them."""
    if isinstance(message, OpaqueItem):
        return [repr(message.item.get(key)) for key in _IDENTIFYING_KEYS]
    if isinstance(message, AssistantTurn):
        return [text_in(message.text), *(part for call in message.calls for part in (call.name, call.arguments))]
    return [text_in(message.content) or repr(message.content)]
