"""The repairs of the proxy, some of which vLLM can also load. docs/contributing.md shows how to add one."""

from swarm.repairs.base import Repair, ReplyContext, ServerFile
from swarm.repairs.end_guard import END_GUARD
from swarm.repairs.kimi_history import CopyReasoning, DropFailedThinking, RenumberIds
from swarm.repairs.prevention import ForbidEarlyEnd, MakeOneToolStrict
from swarm.repairs.recovery import Recover
from swarm.repairs.replies import AskUnary, CutTerminator, RescueCalls

__all__ = ["REPAIRS", "SERVER_FILES", "Repair", "ReplyContext", "ServerFile"]

# They are made in this order.
REPAIRS: list[Repair] = [
    DropFailedThinking(),
    CopyReasoning(),
    RenumberIds(),
    ForbidEarlyEnd(),
    MakeOneToolStrict(),
    AskUnary(),
    RescueCalls(),
    Recover(),
    CutTerminator(),
]
SERVER_FILES: dict[str, ServerFile] = {file.name: file for repair in REPAIRS if (file := repair.server_file)}
SERVER_FILES[END_GUARD.name] = END_GUARD
