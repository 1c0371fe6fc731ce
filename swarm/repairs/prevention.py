"""Repairs that ask the server in a way that rules a failure out. Each has a price, so they are off by default."""

from swarm.formats import Format
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow
from swarm.repairs.kimi_history import has_kimi_ids
from swarm.wire.documents import member, objects


class ForbidEarlyEnd(Repair):
    name = flag = "prevent"
    description = "forbid an end right after the thinking, with vLLM's bad_words"
    cures = ("eos_after_think",)
    cost = "Only Chat Completions has the field, and other white space than the template's evades it."
    counter = "ends_forbidden", "Requests that were given bad_words"

    def fits(self, format: Format | None) -> bool:
        return bool(early_ends(format))

    def applies(self, flow: Flow) -> bool:
        return flow.api.takes_bad_words and isinstance(flow.request.get("bad_words") or [], list)

    def mend_request(self, flow: Flow) -> int:
        own = flow.request.get("bad_words") or []
        flow.request["bad_words"] = own + [words for words in early_ends(flow.format) if words not in own]
        return int(flow.request["bad_words"] != own)


class MakeOneToolStrict(Repair):
    name = flag = "strict"
    description = "mark one tool as strict, so that vLLM's grammar allows only well-formed call ids"
    cures = ("bad_call_id",)
    cost = "It holds the model to that tool's schema. On vLLM 0.28.0 it does nothing if both parsers are kimi_k2."
    counter = "tools_made_strict", "Requests in which a tool was made strict"
    family = "Kimi K2"

    def fits(self, format: Format | None) -> bool:
        return has_kimi_ids(format)

    def mend_request(self, flow: Flow) -> int:
        declared = [member(tool, "function") or tool for tool in objects(flow.request.get("tools"))]
        functions = [tool for tool in declared if "parameters" in tool or "input_schema" in tool]
        if not functions or any(tool.get("strict") for tool in declared):
            return 0
        functions[0]["strict"] = True
        return 1


class AskUnary(Repair):
    """The relay streams the reply. vLLM's unary parsers see all the text at once, so no merged delta misleads them."""

    name = flag = "unary"
    description = "ask upstream for a whole reply, and stream that to the client"
    cures = ("parser_dropped", "parser_leak")
    cost = "The client sees nothing until the reply is whole."
    counter = "replies_restreamed", "Unary replies sent on as streams"

    def applies(self, flow: Flow) -> bool:
        # A background response has no whole reply to wait for.
        return flow.request.get("stream") is True and not flow.request.get("background")

    def mend_request(self, flow: Flow) -> int:
        flow.stream_options = member(flow.request, "stream_options")
        flow.request.pop("stream_options", None)
        flow.request["stream"] = False
        return 1


def early_ends(format: Format | None) -> list[str]:
    """The ways to close the thinking and end the turn at once."""
    if not (format and (thinking := format.thinking)):
        return []
    closes = dict.fromkeys([thinking.close.strip(), thinking.close.lstrip()])
    return [close + end for close in closes for end in format.end_tokens]
