"""Tell a server that is set up wrongly from one that fails now and then, and say what to change."""

import re

from swarm.diagnose.refusals import cause_of_error
from swarm.errors import SwarmError, UsageError
from swarm.formats import calls_in
from swarm.text import one_line
from swarm.wire import Reply, assemble
from swarm.wire.client import Client
from swarm.wire.documents import json_object, objects

_THINKING_CLOSED = re.compile(r"</think>|<\|close\|>\s*think")
_PARSER_FLAGS = "--enable-auto-tool-choice --tool-call-parser NAME --reasoning-parser NAME (kimi_k2 for Kimi K2)"
# One such reply may be the parser's slip. If the first few are all alike, there is no parser.
_REPLIES_TO_BE_SURE = 3


async def list_models(client: Client) -> list[str]:
    """The models that a server offers. Raises if it cannot be reached or refuses the key."""
    exchange = await client.fetch("/v1/models")
    if exchange.status is None:
        raise SwarmError(f"Cannot reach {client.endpoint}: {exchange.fault}. Check the URL, and that the server is up.")
    if exchange.status == 401:
        raise SwarmError(_key_advice(client, assemble(exchange)))
    return [str(entry["id"]) for entry in objects(json_object(exchange).get("data")) if "id" in entry]


def choose_model(wanted: str | None, offered: list[str]) -> str:
    """The model to ask for. A name that is not listed is still tried, since some servers take aliases."""
    if wanted or len(offered) == 1:
        return wanted or offered[0]
    raise UsageError(f"Give --model. {_offer(offered) or 'The server does not list its models.'}")


def overflow_advice(reply: Reply) -> str | None:
    """What to do about a reply that reports a context overflow. None for any other."""
    if not (reply.server_error and cause_of_error(reply.server_error) == "context_full"):
        return None
    return (
        "The request does not fit the model's context. Lower --max-tokens, --prefix-tokens or --history-tokens, "
        f"or raise the server's --max-model-len. The server said: {reply.error}"
    )


class SetupCheck:
    """Raises SwarmError once the replies show that going on is pointless."""

    def __init__(self, client: Client, model: str, offered: list[str]) -> None:
        self._client, self._model, self._offered = client, model, offered
        self.answered = False
        """Whether any request has been answered without an error."""
        self._last_failure = ""
        self._missing_parsers: list[str | None] = []

    def see(self, reply: Reply) -> None:
        if reply.error is not None or reply.cut is not None:
            self._last_failure = reply.error or f"the reply was cut: {reply.cut}"
            if not self.answered and (advice := self._refusal_advice(reply)):
                raise SwarmError(advice)
            return
        self.answered = True
        if len(self._missing_parsers) < _REPLIES_TO_BE_SURE:
            self._missing_parsers.append(_missing_parser(reply))
            if len(self._missing_parsers) == _REPLIES_TO_BE_SURE:
                self.conclude()

    def conclude(self) -> None:
        """Raise if the replies so far measured nothing."""
        if not self.answered:
            raise SwarmError(f"{self._client.endpoint} answered no request. The last failure: {self._last_failure}")
        if all(self._missing_parsers):
            raise SwarmError(
                f"The server seems to have no {self._missing_parsers[0]} parser: its replies carry the model's markers "
                f"as text. Start vLLM with {_PARSER_FLAGS}."
            )

    def _refusal_advice(self, reply: Reply) -> str | None:
        error = reply.error or ""
        if reply.status in (401, 403):
            return _key_advice(self._client, reply)
        if advice := overflow_advice(reply):
            return advice
        if "tool-call-parser" in error or "enable-auto-tool-choice" in error:
            return f"The server was started without a tool parser. Start vLLM with {_PARSER_FLAGS}."
        if reply.status is None or not 300 <= reply.status < 500 or reply.status in (408, 409, 429):
            return None
        if self._offered and self._model not in self._offered:
            return f"The server has no model `{one_line(self._model)}` ({error}). {_offer(self._offered)}"
        advice = "Check the URL, --model and --api." if reply.status in (404, 405) or reply.status < 400 else ""
        return f"{self._client.endpoint} refused the request. {error} {advice}".rstrip()


def _missing_parser(reply: Reply) -> str | None:
    if not reply.reasoning and _THINKING_CLOSED.search(reply.text):
        return "reasoning"
    if not reply.calls and any(not call.unmarked for call in calls_in(reply.text)):
        return "tool"
    return None


def _key_advice(client: Client, reply: Reply) -> str:
    remedy = "Check OPENAI_API_KEY." if client.endpoint.key else "Put its key in OPENAI_API_KEY."
    return f"{client.endpoint} refused the API key ({reply.error}). {remedy}"


def _offer(offered: list[str]) -> str:
    return f"The server offers: {one_line(', '.join(offered))}." if offered else ""
