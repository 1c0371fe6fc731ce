"""Whether an engine can be installed, and has what its start needs. uv reads the index's metadata for this."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from experiments.runner.checks import CheckResult, fails, ok, warning
from swarm.engines import GpuEngine, LabEngine
from swarm.engines.backends import backend_named
from swarm.engines.install import check_packages, choose_python, environment_of, installer_variables, own_python
from swarm.engines.needs import GpuNeeds
from swarm.engines.specs import find_executable
from swarm.errors import SwarmError
from swarm.text import one_line

_RESOLVE_SECONDS = 35
_ASK_SECONDS = 5
_DESCRIBE = "import sys, sysconfig; print('%d.%d' % sys.version_info[:2]); print(sysconfig.get_path('include'))"


def require_program(spec: GpuEngine | LabEngine) -> None:
    """Raise unless the engine's program is here, or can be installed here."""
    backend = backend_named(spec.backend)
    if spec.executable:
        find_executable(spec.executable, backend)
    else:
        backend.check_machine()


def check_software(spec: GpuEngine | LabEngine) -> Iterator[CheckResult]:
    backend = backend_named(spec.backend)
    needs = backend.gpu_needs(spec) if isinstance(spec, GpuEngine) else GpuNeeds()
    if spec.executable and spec.packages:
        yield warning("install", "`packages` is ignored, since an `executable` is left unchanged.")
    try:
        check_packages(spec.packages)
        require_program(spec)
    except SwarmError as error:
        yield fails("program", str(error))
        return
    python, is_installed = own_python(spec), spec.executable or environment_of(spec).is_whole
    try:
        if is_installed:
            yield ok("install", f"{spec.label} is installed.")
        elif versions := backend.python_versions(spec.version):
            python = _find_python(choose_python(versions))
            minor = _describe(python)[0] if python else _newest_among(versions)
            yield _check_python(spec, versions, python, minor)
            if needs.requirement:
                yield _resolve([needs.requirement, *spec.packages], minor)
        if not (is_installed or needs.requirement):
            yield warning("install", f"{spec.label} is not installed yet, and its install was not tried.")
        if needs.compiles_c:
            yield from _check_compiler(spec, python)
    except (OSError, subprocess.SubprocessError) as error:
        reason = "it took too long" if isinstance(error, subprocess.TimeoutExpired) else error
        yield warning("install", f"The install of {spec.label} could not be checked: {reason}.")


def _uv(arguments: Sequence[str], text: str = "") -> subprocess.CompletedProcess[str]:
    words, timeout = [find_uv_bin(), "--color", "never", *arguments], _RESOLVE_SECONDS if text else _ASK_SECONDS
    return subprocess.run(words, env=installer_variables(), input=text, capture_output=True, text=True, timeout=timeout)


def _find_python(request: str) -> Path | None:
    found = _uv(["python", "find", "--no-project", request])
    return None if found.returncode else Path(found.stdout.strip())


def _describe(python: Path) -> list[str]:
    """Its version, and the folder of its headers."""
    words = [str(python), "-I", "-c", _DESCRIBE]
    return subprocess.run(words, capture_output=True, text=True, timeout=_ASK_SECONDS, check=True).stdout.splitlines()


def _newest_among(versions: str) -> str:
    return list(SpecifierSet(versions).filter(f"3.{minor}" for minor in range(sys.version_info.minor + 4)))[-1]


def _check_python(spec: GpuEngine | LabEngine, versions: str, python: Path | None, minor: str) -> CheckResult:
    wanted = f"{spec.label} needs Python {versions}."
    if python:
        return ok("Python", f"{wanted} It gets {minor}.")
    if installer_variables().get("UV_PYTHON_DOWNLOADS") in ("never", "manual", "false"):
        return fails("Python", f"{wanted} There is none, and uv may not fetch one: install Python {minor}.")
    return warning("Python", f"{wanted} There is none, so uv must be able to download one.")


def _resolve(requirements: Sequence[str], minor: str) -> CheckResult:
    options = ["--no-build", "--no-header", "--no-annotate", "--python", sys.executable, "--python-version", minor]
    done = _uv(["pip", "compile", "-", *options], "\n".join(requirements))
    asked = " with ".join(requirements)
    if done.returncode:
        reason = one_line(done.stderr.partition("error: ")[2] or done.stderr)[:600]
        # The install may build a package from source, which a check must not do.
        if "No solution found" in reason and "--no-build" not in done.stderr:
            return fails("install", f"{asked} cannot be installed. {reason}")
        return warning("install", f"{asked} could not be resolved from wheels alone. {reason}")
    if cpu_build := re.search(r"^torch==\S+\+cpu", done.stdout, re.MULTILINE):
        remedy = "Take the index or folder of CPU builds out of pip's settings."
        return fails("install", f"{asked} would get {cpu_build[0]}, which cannot use a GPU. {remedy}")
    return ok("install", f"{asked} resolves to {len(done.stdout.splitlines())} package(s).")


def _check_compiler(spec: GpuEngine | LabEngine, python: Path | None) -> Iterator[CheckResult]:
    variables = os.environ | spec.environment
    path = os.pathsep.join([str(python.parent) if python else "", variables.get("PATH", os.defpath)])
    lacking = []
    if not (variables.get("CC") or shutil.which("gcc", path=path) or shutil.which("clang", path=path)):
        lacking.append("gcc or clang")
    if python and not (header := Path(_describe(python)[1], "Python.h")).exists():
        lacking.append(str(header))
    if lacking:
        problem = f"It compiles C as it starts, and this machine lacks {' and '.join(lacking)}."
        # A program of the user's may be a script that runs elsewhere, such as in a container.
        level = warning if spec.executable else fails
        yield level("compiler", f"{problem} On Debian or Ubuntu: apt install gcc python3-dev")
