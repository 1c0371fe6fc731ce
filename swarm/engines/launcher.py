"""Start an engine, wait for its health, notice its death, and stop it."""

import contextlib
import http.client
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from swarm.cache import cache_folder, locked
from swarm.engines.backend import Backend, Fetch
from swarm.engines.backends import backend_named
from swarm.engines.cache import Progress, quiet
from swarm.engines.command import HOST, ServeCommand
from swarm.engines.gpus import as_indices, pick_gpus, require_gpus, visible_gpus
from swarm.engines.install import ensure_engine, environment_of
from swarm.engines.specs import EngineSpec, GpuEngine, LabEngine, UrlEngine, find_executable
from swarm.errors import SwarmError
from swarm.lab.setup import LabSetup
from swarm.process import supervised
from swarm.record.private import private_folder

_POLL_SECONDS = 0.25
_REPORT_SECONDS = 30


class EngineError(SwarmError):
    """An engine did not start, or has died."""

    def __init__(self, problem: str, cause: str, log: Path) -> None:
        super().__init__(f"{problem}:\n{cause}\nIts log is {log}.")
        self.cause = cause


@dataclass(frozen=True, repr=False)
class Engine:
    """An engine that is up."""

    spec: EngineSpec
    urls: tuple[str, ...]
    """One address for each replica."""
    model: str = ""
    """The name that it serves. Empty for a URL whose model was not given."""
    version: str = ""
    """What the server says. Empty for a URL, which is not contacted here."""
    lab: LabSetup | None = None
    """The handle on the scripted model."""
    log: Path | None = None
    process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return self.urls[0]

    def check(self) -> None:
        """Raise `EngineError`, with the cause from the log, if an engine that we started has died."""
        if isinstance(self.spec, UrlEngine) or not (self.process and self.log):
            return
        if (code := self.process.poll()) is not None:
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            cause = backend_named(self.spec.backend).log_style.cause_of_exit(self.log)
            raise EngineError(f"{self.spec.label} {ending}", cause, self.log)


@contextlib.contextmanager
def start_engine(
    spec: EngineSpec,
    log_dir: Path | None = None,
    progress: Progress = quiet,
    *,
    port: int = 0,
    gpus: Sequence[str] = (),
) -> Iterator[Engine]:
    """Keep an engine up for the block. Without `log_dir`, its log is kept in the cache, and only if it failed."""
    if isinstance(spec, UrlEngine):
        yield Engine(spec, spec.urls, spec.model or "")
        return
    if isinstance(spec, GpuEngine) and not gpus:
        require_gpus(spec, visible := visible_gpus())
        gpus = pick_gpus(spec, visible) or ()
    _free_port(port)
    backend = backend_named(spec.backend)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="swarm-engine-")))
        if isinstance(spec, LabEngine):
            command = backend.lab_command(spec, scratch)
        else:
            command = backend.gpu_command(spec, as_indices(gpus), scratch)
        executable = stack.enter_context(_executable(spec, backend, progress))
        # Engines that start at once each take longer than all of them in turn.
        with locked(cache_folder() / "start.lock", lambda: progress("Waiting for another engine to finish starting.")):
            log, port = _new_log(log_dir or cache_folder() / "logs", spec), _free_port(port)
            progress(f"Starting {spec.label}{' with a scripted model' if command.lab else ''}. Its log is {log}.")
            for note in command.notes:
                progress(note)
            process = stack.enter_context(_serve(executable, backend.listening(command, port), log))
            engine = Engine(spec, (f"http://{HOST}:{port}/v1",), lab=command.lab, log=log, process=process)
            fetch = partial(_get, port, command.environment.get(backend.key_variable))
            _wait_for_health(engine, backend, fetch, spec.start_timeout, progress)
        try:
            model, version = backend.served_model(fetch), backend.running_version(fetch)
        except (OSError, ValueError, LookupError) as error:
            raise EngineError(f"{spec.label} does not name its model", str(error), log) from None
        try:
            yield replace(engine, model=model, version=version)
        finally:
            if log_dir is None and process.poll() is None:
                log.unlink(missing_ok=True)


@contextlib.contextmanager
def _executable(spec: LabEngine | GpuEngine, backend: Backend, progress: Progress) -> Iterator[Path]:
    if spec.executable:
        yield find_executable(spec.executable, backend)
        return
    in_use = environment_of(spec).use_lock
    with locked(in_use, lambda: progress(f"Waiting while another command removes {spec.label}."), shared=True):
        yield ensure_engine(spec, progress).executable


def _serve(
    executable: Path, command: ServeCommand, log: Path
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    words = [str(executable), *command.arguments]
    log.write_text(f"$ {shlex.join(words)}\n", encoding="utf-8")
    # An engine calls other programs of its environment, such as ninja.
    path = os.pathsep.join([str(executable.parent), command.environment.get("PATH", os.defpath)])
    return supervised(words, {**command.environment, "PATH": path}, log)


def _new_log(folder: Path, spec: LabEngine | GpuEngine) -> Path:
    private_folder(folder)
    name = f"{spec.backend}-{'custom' if spec.executable else spec.version}-{time.strftime('%Y%m%d-%H%M%S')}-"
    descriptor, path = tempfile.mkstemp(".log", name, folder)
    os.close(descriptor)
    return Path(path)


def _free_port(port: int) -> int:
    """`port`, or any free one for 0. vLLM would silently share a port with another vLLM."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise SwarmError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None


def _wait_for_health(engine: Engine, backend: Backend, fetch: Fetch, timeout: float, progress: Progress) -> None:
    assert engine.log
    log, last_lines = engine.log, backend.log_style.last_lines
    started = reported = time.monotonic()
    while True:
        engine.check()
        with contextlib.suppress(OSError):
            backend.check_health(fetch)
            _require_own_port(engine)
            progress(f"{engine.spec.label} is up at {engine.url} after {time.monotonic() - started:.0f} s.")
            return
        now = time.monotonic()
        if now - started > timeout:
            raise EngineError(f"{engine.spec.label} was not healthy after {timeout:g} s", last_lines(log, 3), log)
        if now - reported > _REPORT_SECONDS:
            reported = now
            progress(f"  {now - started:.0f} s: {last_lines(log, 1)[:100]}")
        time.sleep(_POLL_SECONDS)


def _require_own_port(engine: Engine) -> None:
    """Another server may have taken the port while ours was loading, or may share it, and then answers in its place."""
    assert engine.process
    engine.check()
    server, port = psutil.Process(engine.process.pid), urlsplit(engine.url).port
    family = {process.pid for process in (server, *server.children(recursive=True))}
    try:
        sockets = [(each.pid, each) for each in psutil.net_connections("tcp")]
    except psutil.AccessDenied:  # macOS shows a user only the sockets of a process that is named.
        sockets = [(pid, each) for pid in family for each in psutil.Process(pid).net_connections("tcp")]
    addresses = {(host, port) for host in (HOST, "0.0.0.0", "::")}
    listeners = {pid for pid, each in sockets if each.status == psutil.CONN_LISTEN and each.laddr in addresses}
    if not listeners or not listeners <= family:
        raise SwarmError(f"Another server holds port {port}, so {engine.spec.label} was stopped. Choose another.")


def _get(port: int, key: str | None, path: str) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=15)) as connection:
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {key}"} if key else {})
            response = connection.getresponse()
            body = response.read()
        except http.client.HTTPException as error:
            raise ConnectionError(f"{path}: {error}") from None
    if response.status != 200:
        raise ConnectionError(f"{path} answered with status {response.status}")
    return body
