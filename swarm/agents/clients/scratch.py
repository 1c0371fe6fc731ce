"""kimi-code in a home and a workspace of its own, where it can only read that workspace."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from swarm.agents.clients.install import Program
from swarm.agents.prompts import NUDGE
from swarm.agents.settings import RunSettings
from swarm.process import supervised

_READ_ONLY_TOOLS = ("AgentSwarm", "Read", "TodoList")
_SEARCH_TOOLS = ("Glob", "Grep")
# kimi-code's provider type for each API but Chat Completions, which has two.
_PROVIDERS = {"responses": "openai_responses", "messages": "anthropic"}
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ")
_OFFLINE = {
    "KIMI_DISABLE_TELEMETRY": "1",
    "KIMI_CODE_NO_AUTO_UPDATE": "1",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_INTERVAL_MS": "0",
}
_CONFIG = """\
default_model = "model"

[providers.server]
type = {provider}
base_url = {url}
api_key = "none"

[models.model]
provider = "server"
model = {model}
max_context_size = {context}
max_output_size = {max_tokens}
capabilities = ["thinking", "tool_use"]
support_efforts = [{effort}]

[thinking]
enabled = true
effort = {effort}

[tools]
enabled = {tools}

[[hooks]]
event = "PreToolUse"
command = {guard}
timeout = 600
"""


@dataclass(frozen=True)
class ModelAddress:
    """What the CLI talks to."""

    url: str
    model: str
    context: int = 131_072


def allowed_tools() -> tuple[str, ...]:
    """Under `-p` the CLI approves every tool and ignores `[[permission.rules]]`, so only these are switched on."""
    # Without ripgrep on PATH, its search tools would download one.
    return _READ_ONLY_TOOLS + (_SEARCH_TOOLS if shutil.which("rg") else ())


class Scratch:
    """The folders of one run of the CLI, under `root`."""

    def __init__(self, root: Path, settings: RunSettings, served: ModelAddress, files: Mapping[str, str]) -> None:
        self.home, self.workspace, self.output = root / "home", root / "workspace", root / "output.log"
        self.environment = _environment(root, self.home, settings)
        self.home.mkdir()
        self.workspace.mkdir()
        (self.home / "config.toml").write_text(_config(settings, served, self.workspace), encoding="utf-8")
        if settings.nudge:
            (self.home / "AGENTS.md").write_text(NUDGE, encoding="utf-8")
        for name, text in files.items():
            (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / name).write_text(text, encoding="utf-8")

    def start(self, program: Program, prompt: str) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """Run one prompt. Leaving the block stops the CLI."""
        command = [*program.command, "-p", prompt, "--output-format", "stream-json"]
        return supervised(command, self.environment, self.output, cwd=self.workspace)

    def session(self) -> Path | None:
        """The folder of the CLI's records, once it has made one."""
        return next((agents.parent for agents in self.home.glob("sessions/*/session_*/agents")), None)

    def last_words(self) -> str:
        """What the CLI printed besides its messages."""
        lines = self.output.read_text(errors="replace").splitlines()
        return " ".join(line for line in lines if not line.startswith(("{", "See log:")))


def _config(settings: RunSettings, served: ModelAddress, workspace: Path) -> str:
    guard = (sys.executable, "-I", "-S", str(Path(__file__).with_name("path_guard.py")), str(workspace))
    profile = settings.resolved_profile()
    values = {
        "provider": _PROVIDERS.get(settings.api, profile.format.provider),
        "url": served.url,
        "model": served.model,
        "context": served.context,
        "max_tokens": profile.max_tokens or RunSettings().resolved_profile().max_tokens,
        "effort": profile.effort or "on",
        "tools": allowed_tools(),
        # Only the exit code 2 refuses a call, so a guard that crashes must give it too.
        "guard": f"{shlex.join(guard)} || exit 2",
    }
    # For these values, JSON is TOML.
    return _CONFIG.format_map({name: msgspec.json.encode(value).decode() for name, value in values.items()})


def _environment(root: Path, home: Path, settings: RunSettings) -> dict[str, str]:
    """Next to nothing of the user's environment: no key, no proxy, and none of their kimi-code settings."""
    values = {
        "HOME": home,
        "KIMI_CODE_HOME": home,
        "TMPDIR": root,
        "KIMI_MODEL_THINKING_KEEP": settings.thinking_keep,
        "KIMI_MODEL_TEMPERATURE": settings.temperature,
        "KIMI_MODEL_TOP_P": settings.top_p,
        "KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": settings.attempts,
        # The CLI counts every attempt as a step.
        "KIMI_LOOP_MAX_STEPS_PER_TURN": settings.max_steps + settings.resolved_profile().retry.attempts,
        "KIMI_CODE_AGENT_SWARM_MAX_CONCURRENCY": settings.concurrency,
    }
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return passed_on | _OFFLINE | {name: str(value) for name, value in values.items() if value is not None}
