"""Repairs that ask the server's sampler to rule a failure out."""

from swarm.formats import Format
from swarm.repairs.base import Repair
from swarm.repairs.history import has_kimi_ids
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import AgentApi
from swarm.wire.documents import Json, member, objects


class ForbidEarlyEnd(Repair):
    name = flag = "prevent"
    description = "forbid an end right after the thinking, with vLLM's bad_words"
    cures = ("eos_after_think",)
    cost = "Only Chat Completions has the field, and other white space than the template's evades it."
    counter = "ends_forbidden", "Requests that were given bad_words"

    def fits(self, dialect: Format | None) -> bool:
        return bool(early_ends(dialect))

    def applies(self, api: AgentApi, request: Json) -> bool:
        return api.takes_bad_words and isinstance(request.get("bad_words") or [], list)

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        own = request.get("bad_words") or []
        request["bad_words"] = own + [words for words in early_ends(dialect) if words not in own]
        return int(request["bad_words"] != own)


class MakeOneToolStrict(Repair):
    name = flag = "strict"
    description = "mark one tool as strict, so that vLLM's grammar allows only well-formed call ids"
    cures = ("bad_call_id",)
    cost = "It holds the model to that tool's schema. On vLLM 0.28.0 it does nothing if both parsers are kimi_k2."
    counter = "tools_made_strict", "Requests in which a tool was made strict"
    family = "Kimi K2"

    def fits(self, dialect: Format | None) -> bool:
        return has_kimi_ids(dialect)

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        declared = [member(tool, "function") or tool for tool in objects(request.get("tools"))]
        functions = [tool for tool in declared if "parameters" in tool or "input_schema" in tool]
        if not functions or any(tool.get("strict") for tool in declared):
            return 0
        functions[0]["strict"] = True
        return 1


def early_ends(dialect: Format | None) -> list[str]:
    """The ways to close the thinking and end the turn at once."""
    if not (dialect and (thinking := dialect.thinking)):
        return []
    closes = dict.fromkeys([thinking.close.strip(), thinking.close.lstrip()])
    return [close + end for close in closes for end in dialect.end_tokens]
