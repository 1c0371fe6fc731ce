"""A child and all its descendants, which never outlive us, even when we are killed outright."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_GRACE_SECONDS = 10
_REPORT_SECONDS = 15

# The watchdog leads the process group. Its input closes when we die, however that happens.
_WATCHDOG = "trap '' TERM INT HUP; read _; kill -s TERM 0; sleep 3; kill -s KILL 0"


@contextlib.contextmanager
def supervised(
    command: Sequence[str], environment: Mapping[str, str], log: Path, *, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` with its output appended to `log`. Leaving the block stops its whole process group."""
    with contextlib.ExitStack() as stack:
        watchdog = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        )
        stack.callback(_signal_group, watchdog.pid, signal.SIGKILL)
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=watchdog.pid,
            )
        stack.callback(_stop, child, watchdog.pid)
        yield child


def waiting_times(child: subprocess.Popen[bytes]) -> Iterator[float]:
    """Wait for a child's end, and yield the seconds so far whenever it is time to report on it."""
    started = time.monotonic()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_REPORT_SECONDS)
            return
        yield time.monotonic() - started


def _stop(child: subprocess.Popen[bytes], group: int) -> None:
    _signal_group(group, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    _signal_group(group, signal.SIGKILL)
    child.wait()


def _signal_group(group: int, number: int) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
