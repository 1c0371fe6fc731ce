"""Run the commands of one install, with news of each."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from swarm.engines.logs import LogStyle
from swarm.errors import SwarmError
from swarm.process import supervised, waiting_times


@dataclass(frozen=True)
class InstallSteps:
    """Each method takes what is being done, for the user, and then the arguments."""

    folder: Path
    """The environment to fill. It does not exist at first."""
    variables: Mapping[str, str]
    log: Path
    progress: Callable[[str], None]
    python: str = sys.executable
    """An interpreter, or the versions among which uv picks one."""
    packages: tuple[str, ...] = ()
    """The plan's own requirements, which bind every `pip_install`."""

    @property
    def python_version(self) -> str:
        """That of the virtual environment, such as `3.12`."""
        return next(self.folder.glob("lib/python*")).name.removeprefix("python")

    def run(self, doing: str, *command: str) -> None:
        self.progress(f"  {doing}")
        with supervised(command, self.variables, self.log) as child:
            for seconds in waiting_times(child):
                self.progress(f"    {seconds:.0f} s: {LogStyle().last_lines(self.log, 1).strip()[:100]}")
        if child.returncode:
            raise SwarmError(
                f"Could not install {self.folder.name} ({doing}):\n{LogStyle().last_lines(self.log, 8)}\n"
                f"The whole log is {self.log}. A running server needs no install: give it with --endpoint URL."
            )

    def create_virtual_environment(self) -> None:
        self._uv("creating the environment", "venv", "--no-project", "--python", self.python, str(self.folder))

    def pip_install(self, doing: str, *arguments: str) -> None:
        if self.packages:
            pins = self.folder / "constraints.txt"
            pins.write_text("\n".join(self.packages), encoding="utf-8")
            arguments = ("--constraints", pins.as_uri(), *arguments)
        self._uv(doing, "pip", "install", "--python", str(self.folder / "bin" / "python"), *arguments)

    def _uv(self, doing: str, *arguments: str) -> None:
        from uv import find_uv_bin

        self.run(doing, find_uv_bin(), *arguments)
