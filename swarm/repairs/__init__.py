"""The repairs of the proxy, some of which vLLM can also load. docs/contributing.md shows how to add one."""

from swarm.diagnose import Verdict
from swarm.repairs.arguments import MendArguments
from swarm.repairs.ask_again import AskAgain
from swarm.repairs.base import Repair, ServerFile
from swarm.repairs.continuation import Continue
from swarm.repairs.end_guard import END_GUARD
from swarm.repairs.kimi_history import CopyReasoning, DropFailedThinking, RenumberIds
from swarm.repairs.prevention import AskUnary, ForbidEarlyEnd, MakeOneToolStrict
from swarm.repairs.refused_history import MendRefusedHistory
from swarm.repairs.rescue import Rescue
from swarm.repairs.shape import MendShape
from swarm.repairs.terminator import CutTerminator
from swarm.repairs.text_calls import DeliverTextCalls
from swarm.repairs.think_tags import SplitThinkTags

__all__ = ["REPAIRS", "SERVER_FILES", "Repair", "ServerFile", "would_cure"]

# Each hook runs in this order, which makes the ladder: the cheapest step first.
REPAIRS: list[Repair] = [
    DropFailedThinking(),
    CopyReasoning(),
    RenumberIds(),
    MendRefusedHistory(),
    ForbidEarlyEnd(),
    MakeOneToolStrict(),
    AskUnary(),
    CutTerminator(),
    SplitThinkTags(),
    Rescue(),
    DeliverTextCalls(),
    MendArguments(),
    MendShape(),
    Continue(),
    AskAgain(),
]
SERVER_FILES: dict[str, ServerFile] = {file.name: file for repair in REPAIRS if (file := repair.server_file)}
SERVER_FILES[END_GUARD.name] = END_GUARD


def would_cure(verdict: Verdict) -> bool:
    """Whether the default proxy acts on such a failure. Asking again helps only if another sample can differ."""
    if verdict.cause == "unknown":
        return verdict.symptom in ("think_only", "empty", "broken_call", "lost_call")
    return any(verdict.cause in repair.cures for repair in REPAIRS if repair.on_by_default)
