"""What `swarm` must know of an engine in order to install it, start it and watch it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from swarm.engines.command import HOST, ServeCommand
from swarm.engines.logs import LogStyle
from swarm.engines.needs import ArgumentCheck, GpuNeeds
from swarm.engines.settings import GpuSettings, LabSettings
from swarm.engines.steps import InstallSteps
from swarm.errors import UsageError

Fetch = Callable[[str], bytes]
"""Gets a route of the running server. Raises OSError unless the status is 200."""


class Backend(ABC):
    """One engine program. The defaults suit a server with `--host`, `--port`, `/health` and `/v1/models`."""

    name: str
    """As `--engine` and a plan's `backend` take it."""
    title: str
    """As messages print it."""
    program: str
    """The file in an environment's `bin/` that serves."""
    default_version: str
    tested_versions: tuple[str, ...] = ()
    """Oldest first. Empty where only the default is tested."""
    reserved_flags: Mapping[str, str] = MappingProxyType({})
    """Server flags that a user may not give, beside those of the address, each with the reason."""
    key_variable = ""
    """The variable from which it reads the key that it asks of clients."""
    fixes: tuple[str, ...] = ()
    """The files of `swarm fix` that it can load."""
    log_style = LogStyle()
    load_route = "/metrics"
    checks_arguments = False
    """Whether it has a `check_arguments` of its own."""

    def check_machine(self) -> None:  # noqa: B027
        """Raise SwarmError if it cannot be installed here. This runs before any download."""

    def release_under(self, checkout: Path) -> str | None:
        """The release whose libraries run this source tree. None if the folder is no source tree of this engine."""
        return None

    def needed_bytes(self, *, gpu: bool) -> float:
        """The free space that an install needs."""
        return 1e9

    def python_versions(self, version: str) -> str:
        """The Pythons that a release runs on, such as `>=3.11,<3.14`. Empty for ours, or if it needs none."""
        return ""

    def gpu_needs(self, spec: GpuSettings) -> GpuNeeds:
        """What the preflight holds against the machine. By default nothing is known, so it can only warn."""
        return GpuNeeds()

    def check_arguments(self, python: Path, commands: Sequence[ServeCommand], timeout: float) -> ArgumentCheck:
        """Have the release in this Python's environment read command lines, without starting anything."""
        return ArgumentCheck(trouble="swarm does not know its parser")

    @abstractmethod
    def install(self, steps: InstallSteps, version: str, *, gpu: bool) -> None:
        """Put a release into `steps.folder`."""

    @abstractmethod
    def lab_command(self, spec: LabSettings, scratch: Path) -> ServeCommand:
        """How it runs on the CPU. Files that it needs go into `scratch`, which lasts as long as the engine."""

    @abstractmethod
    def lab_model(self, spec: LabSettings) -> str:
        """The name that it will serve on the CPU."""

    def gpu_command(self, spec: GpuSettings, gpus: Sequence[str], scratch: Path) -> ServeCommand:
        raise UsageError(f"swarm cannot start {self.title} on GPUs. Start it yourself, and give its URL.")

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        """All that follows the program's name, with the address."""
        return ServeCommand((*command.arguments, "--host", HOST, "--port", str(port)), command.environment)

    def check_health(self, fetch: Fetch) -> None:
        """Raise OSError until it takes requests."""
        fetch("/health")

    def served_model(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/v1/models"))["data"][0]["id"])

    @abstractmethod
    def running_version(self, fetch: Fetch) -> str:
        """The version that the server itself gives."""

    def read_load(self, answer: bytes) -> tuple[float, float] | None:
        """The running and the waiting requests in an answer of `load_route`. None if it is not this engine's."""
        return None
