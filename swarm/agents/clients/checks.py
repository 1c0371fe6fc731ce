"""What is checked before a real client meets a model."""

import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgspec

from swarm.agents.clients.install import Program, find_program
from swarm.agents.clients.prompt import assignment, declared_tools
from swarm.agents.clients.scratch import ModelAddress, Scratch, allowed_tools
from swarm.agents.settings import RunSettings
from swarm.errors import SwarmError, UsageError
from swarm.text import one_line

_TESTED_VERSIONS = ("0.39.0", "2.1.0")
"""The tests show that these run no tool outside the allowed ones."""
_FEWEST_AGENTS, _MOST_AGENTS = 2, 128
_PROBE_SECONDS = 120
# The CLI has no setting for these. The first kind would make a run test something else than it claims to.
_REFUSED = ("reasoning", "ids", "failed_thinking", "stream", "history_tokens", "extra_body")
_IGNORED = ("profile", "ramp", "backoff_scale", "prefix_tokens", "timeout")


def prepare_client(settings: RunSettings, progress: Callable[[str], None] = lambda news: None) -> Program:
    """Check the settings and install the client. Call it before anything slow, such as starting an engine."""
    refused = _changed(settings, _REFUSED) + (["--thinking-keep strip"] if settings.thinking_keep == "strip" else [])
    if refused:
        raise UsageError(f"The real kimi-code has no setting for {', '.join(refused)}. Leave out that, or --client.")
    if not _FEWEST_AGENTS <= settings.agents <= _MOST_AGENTS:
        raise UsageError(f"kimi-code's AgentSwarm takes {_FEWEST_AGENTS} to {_MOST_AGENTS} agents.")
    assignment(settings)
    program = find_program(settings.client or "", progress)
    if program.version not in _TESTED_VERSIONS:
        _check_tools_are_off(program)
    return program


def ignored_settings(settings: RunSettings) -> list[str]:
    return _changed(settings, _IGNORED)


def _changed(settings: RunSettings, names: tuple[str, ...]) -> list[str]:
    defaults = RunSettings()
    return [f"--{name.replace('_', '-')}" for name in names if getattr(settings, name) != getattr(defaults, name)]


@cache
def _check_tools_are_off(program: Program) -> None:
    """Have the program send one request to a local server that refuses it, and look at the tools that it offers."""
    bodies: list[bytes] = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_error(400)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Refuser) as server, tempfile.TemporaryDirectory(prefix="swarm-") as root:
        scratch = Scratch(
            Path(root), RunSettings(), ModelAddress(f"http://127.0.0.1:{server.server_port}/v1", "probe"), {}
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with scratch.start(program, "Hello.") as child, suppress(subprocess.TimeoutExpired):
                child.wait(_PROBE_SECONDS)
        finally:
            server.shutdown()
        said = one_line(scratch.last_words()) or "nothing"
    name = program.command[-1]
    try:
        offered = declared_tools(msgspec.json.decode(bodies[0]))
    except (IndexError, ValueError, AttributeError, TypeError):
        raise SwarmError(f"{name} does not behave like kimi-code: it sent no request. It said: {said}") from None
    if unsafe := sorted(map(str, offered.difference(allowed_tools()))):
        raise SwarmError(f"{name} is not safe to run: it offers tools that were switched off ({', '.join(unsafe)}).")
