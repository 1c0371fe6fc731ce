"""Have each engine's own argument parser read the command lines that the plan will start it with."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.runner.checks import CheckResult, ManagedEngines, fails, ok, warning
from swarm.engines import GpuEngine, LabEngine
from swarm.engines.backends import backend_named
from swarm.engines.cache import Environment
from swarm.engines.command import ServeCommand
from swarm.engines.install import own_python
from swarm.errors import SwarmError
from swarm.text import one_line

_TOPIC = "command line"
_ANY_PORT = 8000


def by_parser(engines: ManagedEngines) -> list[ManagedEngines]:
    """Engines whose lines one process can read, since loading a parser is slow."""
    groups: dict[object, ManagedEngines] = {}
    for server, spec in engines.items():
        checkout = spec.checkout if isinstance(spec, LabEngine) else None
        program = type(spec), spec.backend, spec.executable or spec.version, spec.packages, checkout
        groups.setdefault((program, *sorted(spec.environment.items())), {})[server] = spec
    return list(groups.values())


def check_serve_lines(group: ManagedEngines, timeout: float) -> Iterator[CheckResult]:
    spec = next(iter(group.values()))
    backend, own = backend_named(spec.backend), own_python(spec)
    if not backend.checks_arguments:
        yield warning(_TOPIC, f"{backend.title}'s is not checked before it starts.").about(*group)
        return
    # The lab's environment holds the same wheel as the one for GPUs.
    lab = Environment.of(spec.version, backend=backend)
    python = own or (lab.python if lab.is_whole and not spec.executable else None)
    later = " It is checked after the install, before any weights are fetched." if isinstance(spec, GpuEngine) else ""
    if python is None:
        reason = "has no Python beside it to ask." if spec.executable else f"is not installed yet.{later}"
        yield warning(_TOPIC, f"{spec.label} {reason}").about(*group)
        return
    with tempfile.TemporaryDirectory(prefix="swarm-preflight-") as scratch:
        commands = {}
        for server, each in group.items():
            try:
                commands[server] = _command(each, Path(tempfile.mkdtemp(dir=scratch)))
            except SwarmError as error:
                yield fails(_TOPIC, str(error)).about(server)
        check = backend.check_arguments(python, list(commands.values()), timeout)
    if check.is_broken and own and not spec.executable:
        yield fails("install", f"{spec.label} cannot be imported: {one_line(check.trouble)}").about(*group)
    elif check.trouble:
        reason = one_line(check.trouble).rstrip(".")
        yield warning(_TOPIC, f"{spec.label} could not be asked: {reason}.").about(*group)
    for server, refusal in zip(commands, check.refusals, strict=False):
        if refusal:
            yield fails(_TOPIC, f"{spec.label} refuses it: {one_line(refusal)}").about(server)
        else:
            yield ok(_TOPIC, f"The parser of {spec.label} takes it.").about(server)


def _command(spec: GpuEngine | LabEngine, scratch: Path) -> ServeCommand:
    backend = backend_named(spec.backend)
    command = (
        backend.lab_command(spec, scratch) if isinstance(spec, LabEngine) else backend.gpu_command(spec, (), scratch)
    )
    return backend.listening(command, _ANY_PORT)
