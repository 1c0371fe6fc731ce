"""The repairs of what a parser does to a reply."""

from collections.abc import AsyncIterator

from swarm.formats import Format
from swarm.repairs.base import Repair, ReplyContext, ServerFile
from swarm.repairs.rescue import Rescue
from swarm.repairs.streams import filtered
from swarm.repairs.swallowed import may_call_freely
from swarm.repairs.terminator import TERMINATOR, TerminatorFilter
from swarm.wire.apis import AgentApi, RescuingApi
from swarm.wire.documents import Json


class AskUnary(Repair):
    """The relay does the work, since it changes how the reply travels."""

    name = flag = "unary"
    description = "ask upstream for a whole reply, and stream that to the client"
    cures = ("parser_dropped", "parser_leak")
    cost = "The client sees nothing until the reply is whole."
    counter = "replies_restreamed", "Unary replies sent on as streams"

    def applies(self, api: AgentApi, request: Json) -> bool:
        # A background response has no whole reply to wait for.
        return request.get("stream") is True and not request.get("background")


class RescueCalls(Repair):
    name = flag = "rescue"
    description = "deliver whole, valid calls that the raw tokens show were swallowed"
    cures = ("bad_call_id", "parser_dropped")
    cost = "A reply's end waits until its tokens are decoded."
    counter = "calls_rescued", "Swallowed calls delivered from raw tokens"
    changes_reply = needs_tokens = True

    def applies(self, api: AgentApi, request: Json) -> bool:
        return isinstance(api, RescuingApi) and may_call_freely(request)

    def repair_stream(self, context: ReplyContext, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        return filtered(chunks, self._rescue(context))

    async def repair_reply(self, context: ReplyContext, body: bytes) -> bytes:
        return await self._rescue(context).complete(body)

    def _rescue(self, context: ReplyContext) -> Rescue:
        return Rescue(context.api.name, context.request, context.examiner, context.dialect, context.counters)


class CutTerminator(Repair):
    name = flag = "terminator"
    description = "end streamed content at the end-of-message marker"
    cures = ("parser_leak",)
    cost = "Text that may begin the marker waits for the next event."
    counter = "terminators_removed", "End-of-message markers removed from streamed content"
    on_by_default = changes_reply = True
    family = "Kimi K3"
    server_file = ServerFile(
        name="k3-parser",
        # The plugin imports vLLM, so its folder is data and not a package.
        source="vllm_plugins/kimi_k3_terminator.py",
        summary="Stops Kimi K3's streamed content at the end-of-message marker.",
        effect="It keeps Kimi K3's end-of-message marker out of streamed content.\nIt takes the place of "
        "--tool-call-parser kimi_k3. Keep --enable-auto-tool-choice and --reasoning-parser kimi_k3.",
        arguments=lambda path: ("--tool-parser-plugin", str(path), "--tool-call-parser", path.stem),
    )

    def fits(self, dialect: Format | None) -> bool:
        return bool(dialect and dialect.turn_close == TERMINATOR)

    def applies(self, api: AgentApi, request: Json) -> bool:
        return request.get("stream") is True

    def repair_stream(self, context: ReplyContext, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        return filtered(chunks, TerminatorFilter(context.counters, context.api))
