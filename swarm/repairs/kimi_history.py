"""The repairs of a history for Kimi K2, whose template copies it into the prompt as it is."""

from replay_formats import BodyForm, without_failed_turns
from swarm.formats import Format
from swarm.repairs.base import Repair, ServerFile
from swarm.repairs.flow import Flow
from swarm.repairs.kimi_ids import restore_ids
from swarm.repairs.settings import ServerReasoningField
from swarm.wire.documents import Json

_KIMI_ID = "functions.{name}:{index}"


def has_kimi_ids(format: Format | None) -> bool:
    """Whether a model names its calls by ids such as `functions.Read:0`."""
    return bool(format and any(form.id == _KIMI_ID for form in format.calls))


class _KimiRepair(Repair):
    on_by_default = True
    family = "Kimi K2"

    def fits(self, format: Format | None) -> bool:
        return has_kimi_ids(format)


class DropFailedThinking(_KimiRepair):
    name = "failed_thinking"
    flag = "drop-failed-thinking"
    description = "drop replayed think-only turns"
    cures = ("eos_after_think",)
    cost = "The model no longer sees the thinking of its failed attempts."
    counter = "failed_thinking_dropped", "Think-only turns dropped from histories"

    def mend_request(self, flow: Flow) -> int:
        return drop_failed_thinking(flow.request, flow.api.form)


class CopyReasoning(_KimiRepair):
    name = flag = "reasoning"
    description = "copy earlier reasoning to the field that the server reads"
    cures = ("eos_after_think",)
    cost = "The prompt grows by the reasoning that the server would have dropped."
    counter = "reasoning_copied", "Turns whose reasoning was copied to the field that the server reads"

    def mend_request(self, flow: Flow) -> int:
        return copy_reasoning(flow.request, flow.settings.reasoning_field, flow.api.form)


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
        cures=("bad_call_id",),
        arguments=lambda path: ("--middleware", f"{path.stem}.RestoreIds"),
        is_imported=True,
    )

    def mend_request(self, flow: Flow) -> int:
        return restore_ids(flow.request)


def drop_failed_thinking(request: Json, form: BodyForm) -> int:
    """Drop the assistant turns that led to no text and no call."""
    if not form.may_hold_failed_turn(request):
        return 0
    history = form.read_history(request)
    kept = without_failed_turns(history)
    if not kept or len(kept) == len(history):
        return 0
    request |= form.with_history(request, kept)
    return len(history) - len(kept)


def copy_reasoning(request: Json, field: ServerReasoningField, form: BodyForm) -> int:
    """The other field stays, so that a server which reads only that one loses nothing."""
    if field not in form.reasoning_fields:
        return 0
    copied = 0
    # The items are edited as they are: typing a long history and writing it again costs more than relaying it.
    for item in form.items(request):
        if item.get("role") == "assistant" and not item.get(field):
            for other in form.reasoning_fields:
                if isinstance(reasoning := item.get(other), str) and reasoning:
                    item[field] = reasoning
                    copied += 1
                    break
    return copied
