"""The repairs of a history for Kimi K2, whose template copies it into the prompt as it is."""

from swarm.formats import Format
from swarm.repairs.base import Repair, ServerFile
from swarm.repairs.history import copy_reasoning, drop_failed_thinking, has_kimi_ids
from swarm.repairs.kimi_ids import restore_ids
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import AgentApi
from swarm.wire.documents import Json


class _KimiRepair(Repair):
    on_by_default = True
    family = "Kimi K2"

    def fits(self, dialect: Format | None) -> bool:
        return has_kimi_ids(dialect)


class DropFailedThinking(_KimiRepair):
    name = "failed_thinking"
    flag = "drop-failed-thinking"
    description = "drop replayed think-only turns"
    cures = ("eos_after_think",)
    cost = "The model no longer sees the thinking of its failed attempts."
    counter = "failed_thinking_dropped", "Think-only turns dropped from histories"

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        return drop_failed_thinking(request, api.form)


class CopyReasoning(_KimiRepair):
    name = flag = "reasoning"
    description = "copy earlier reasoning to the field that the server reads"
    cures = ("eos_after_think",)
    cost = "The prompt grows by the reasoning that the server would have dropped."
    counter = "reasoning_copied", "Turns whose reasoning was copied to the field that the server reads"

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        return copy_reasoning(request, settings.reasoning_field, api.form)


class RenumberIds(_KimiRepair):
    name = flag = "ids"
    description = "renumber tool-call ids to functions.NAME:N"
    cures = ("bad_call_id", "eos_after_think")
    cost = "The server sees other ids than the client sent."
    counter = "ids_restored", "Ids changed in histories, of calls and of results"
    server_file = ServerFile(
        name="middleware",
        source="kimi_ids.py",
        summary="Restores Kimi K2's tool-call ids, against think-only stops.",
        effect="It restores Kimi K2's tool-call ids in each request, and needs only the standard library.\n"
        "It does not cure a model that really stops, or the calls that vLLM 0.19.1 loses in merged deltas.",
        arguments=lambda path: ("--middleware", f"{path.stem}.RestoreIds"),
        is_imported=True,
    )

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        return restore_ids(request)
