"""Let a stream take its last step before SGLang's HTTP process reads the next.

That process merges the steps that pile up while it is busy. Waiting keeps a dictated grouping exact on any host.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from swarm.lab.folder import FOLDER_VARIABLE

_PATIENCE_SECONDS = 30.0


def keep_apart(request_id: str) -> None:
    """Runs in the scheduler's process, before the request's first step."""
    _note(request_id).touch()


async def wait_for_streams(handle: Callable[[Any, Any], Awaitable[None]], manager: Any, batch: Any) -> None:
    """Runs in the HTTP process, around the reading of one step."""
    states = {request_id: manager.rid_to_state.get(request_id) for request_id in batch.rids}
    await handle(manager, batch)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for request_id, state in states.items():
        if state is None:
            continue
        if not hasattr(state, "in_lockstep"):
            state.in_lockstep = _note(request_id).exists()
            _note(request_id).unlink(missing_ok=True)
        while state.in_lockstep and state.out_list and not state.abort_sent and request_id in manager.rid_to_state:
            state.in_lockstep = time.monotonic() < deadline
            await asyncio.sleep(0)


def _note(request_id: str) -> Path:
    """A client may choose the id, so it is no safe name for a file."""
    return Path(os.environ[FOLDER_VARIABLE], f"lockstep-{hashlib.sha256(request_id.encode()).hexdigest()}")
