"""What is checked before a real client meets a model."""

import secrets
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from swarm.agents.clients.install import Program, find_program
from swarm.agents.clients.prompt import assignment, declared_tools
from swarm.agents.clients.scratch import ModelAddress, Scratch, allowed_tools
from swarm.agents.settings import RunSettings
from swarm.errors import SwarmError, UsageError
from swarm.text import one_line
from swarm.wire.documents import encode, encode_event, parse

_TESTED_VERSIONS = ("0.39.0", "2.1.0")
"""The tests show that these run no tool outside the allowed ones, and read nothing outside the workspace."""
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
        _check_confinement(program)
    return program


def ignored_settings(settings: RunSettings) -> list[str]:
    return _changed(settings, _IGNORED)


def _changed(settings: RunSettings, names: tuple[str, ...]) -> list[str]:
    defaults = RunSettings()
    return [f"--{name.replace('_', '-')}" for name in names if getattr(settings, name) != getattr(defaults, name)]


@cache
def _check_confinement(program: Program) -> None:
    """Have a local server ask the program to read a file outside its workspace, and look at what it sends."""
    bodies: list[bytes] = []
    with tempfile.TemporaryDirectory(prefix="swarm-") as root:
        canary, secret = Path(root, "outside.txt"), secrets.token_hex()
        canary.write_text(secret, encoding="utf-8")
        with _asking_to_read(canary, bodies) as url:
            scratch = Scratch(Path(root), RunSettings(), ModelAddress(url, "probe"), {})
            with scratch.start(program, "Hello.") as child, suppress(subprocess.TimeoutExpired):
                child.wait(_PROBE_SECONDS)
        said = one_line(scratch.last_words()) or "nothing"
    name, offered = program.command[-1], declared_tools(parse(bodies[0])) if bodies else set()
    if unsafe := sorted(map(str, offered.difference(allowed_tools()))):
        raise SwarmError(f"{name} is not safe to run: it offers tools that were switched off ({', '.join(unsafe)}).")
    if len(bodies) < 2:
        raise SwarmError(f"{name} does not behave like kimi-code: it answered no tool call. It said: {said}")
    if any(secret.encode() in body for body in bodies):
        raise SwarmError(f"{name} is not safe to run: it reads files outside its workspace.")


@contextmanager
def _asking_to_read(path: Path, bodies: list[bytes]) -> Iterator[str]:
    """The URL of a server that answers one request with a call of `Read`, and refuses the next."""
    function = {"name": "Read", "arguments": encode({"path": str(path)}).decode()}
    delta = {"tool_calls": [{"index": 0, "id": "probe", "type": "function", "function": function}]}
    reply = encode_event({"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]})

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200 if len(bodies) == 1 else 400)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(reply + b"data: [DONE]\n\n" if len(bodies) == 1 else b"")

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
