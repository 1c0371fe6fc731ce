"""Let the worker wait until vLLM's HTTP process has read its last step.

That process merges the steps that pile up while it is busy. Waiting for it keeps a dictated grouping exact on any
host, also on an API that does not show the size of a delta.
"""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

from vllm.compilation.cuda_graph import CUDAGraphStat
from vllm.v1.metrics.loggers import StatLoggerBase

from swarm.lab.folder import FOLDER_VARIABLE, LabFolder

_COUNT_BYTES = 8
_POLL_SECONDS = 0.0005
_PATIENCE_SECONDS = 30.0


def _open_count() -> int:
    return os.open(LabFolder(Path(os.environ[FOLDER_VARIABLE])).steps_read, os.O_RDWR | os.O_CREAT, 0o600)


class StepCounter(StatLoggerBase):  # type: ignore[misc]
    """Runs in the HTTP process, where vLLM calls `record` after it has read a step."""

    def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
        self._file = _open_count()
        self._publish(0)

    def record(self, scheduler_stats: Any, *_args: Any, **_kwargs: Any) -> None:
        if scheduler_stats and scheduler_stats.cudagraph_stats:
            # The streams that this step woke are ahead in the loop's queue, so they take their deltas first.
            asyncio.get_running_loop().call_soon(self._publish, scheduler_stats.cudagraph_stats.num_paddings)

    def log_engine_initialized(self) -> None:
        """There is nothing to log."""

    def _publish(self, steps: int) -> None:
        os.pwrite(self._file, steps.to_bytes(_COUNT_BYTES, "little"), 0)


class StepLedger:
    """Runs in the worker, and numbers the steps that it sends."""

    def __init__(self) -> None:
        self._file = _open_count()
        self._sent = 0

    def stamp(self) -> Any:
        """The next step's number, in the one statistic that vLLM carries from a worker to its loggers untouched."""
        self._sent += 1
        return CUDAGraphStat(num_unpadded_tokens=0, num_padded_tokens=0, num_paddings=self._sent, runtime_mode="NONE")

    def wait_until_read(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._steps_read() < self._sent and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _steps_read(self) -> int:
        return int.from_bytes(os.pread(self._file, _COUNT_BYTES, 0), "little")
