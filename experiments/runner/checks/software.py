"""Whether an engine can be installed, and has what its start needs. uv reads the index's metadata for this."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from experiments.runner.checks.outlook import Gravity, Outlook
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


def check_software(spec: GpuEngine | LabEngine) -> Iterator[Outlook]:
    backend = backend_named(spec.backend)
    needs = backend.gpu_needs(spec) if isinstance(spec, GpuEngine) else GpuNeeds()
    if spec.executable and spec.packages:
        yield Outlook("warning", "install", "`packages` is ignored, since an `executable` is left unchanged.")
    try:
        check_packages(spec.packages)
        if spec.executable:
            find_executable(spec.executable, backend)
        else:
            backend.check_machine()
    except SwarmError as error:
        yield Outlook("fails", "program", str(error))
        return
    python = own_python(spec)
    try:
        if spec.executable or environment_of(spec).is_whole:
            yield Outlook("ok", "install", f"{spec.label} is installed.")
        elif versions := backend.python_versions(spec.version):
            variables = installer_variables()
            python = _find_python(choose_python(versions), variables)
            minor = _describe(python)[0] if python else _newest_among(versions)
            yield _python_outlook(spec, versions, python, minor, variables)
            if needs.requirement:
                yield _resolve([needs.requirement, *spec.packages], minor, variables)
        if not (spec.executable or needs.requirement or environment_of(spec).is_whole):
            yield Outlook("warning", "install", f"{spec.label} is not installed yet, and its install was not tried.")
        if needs.compiles_c:
            yield from _check_compiler(spec, python)
    except (OSError, subprocess.SubprocessError) as error:
        reason = "it took too long" if isinstance(error, subprocess.TimeoutExpired) else error
        yield Outlook("warning", "install", f"The install of {spec.label} could not be checked: {reason}.")


def _uv(arguments: Sequence[str], variables: Mapping[str, str], text: str = "") -> subprocess.CompletedProcess[str]:
    from uv import find_uv_bin

    words, timeout = [find_uv_bin(), "--color", "never", *arguments], _RESOLVE_SECONDS if text else _ASK_SECONDS
    return subprocess.run(words, env=variables, input=text, capture_output=True, text=True, timeout=timeout)


def _find_python(request: str, variables: Mapping[str, str]) -> Path | None:
    found = _uv(["python", "find", "--no-project", request], variables)
    return None if found.returncode else Path(found.stdout.strip())


def _describe(python: Path) -> list[str]:
    """Its version, and the folder of its headers."""
    words = [str(python), "-I", "-c", _DESCRIBE]
    return subprocess.run(words, capture_output=True, text=True, timeout=_ASK_SECONDS, check=True).stdout.splitlines()


def _newest_among(versions: str) -> str:
    return list(SpecifierSet(versions).filter(f"3.{minor}" for minor in range(sys.version_info.minor + 4)))[-1]


def _python_outlook(
    spec: GpuEngine | LabEngine, versions: str, python: Path | None, minor: str, variables: Mapping[str, str]
) -> Outlook:
    wanted = f"{spec.label} needs Python {versions}."
    if python:
        return Outlook("ok", "Python", f"{wanted} It gets {minor}.")
    if variables.get("UV_PYTHON_DOWNLOADS") in ("never", "manual", "false"):
        return Outlook("fails", "Python", f"{wanted} There is none, and uv may not fetch one: install Python {minor}.")
    return Outlook("warning", "Python", f"{wanted} There is none, so uv must be able to download one.")


def _resolve(requirements: Sequence[str], minor: str, variables: Mapping[str, str]) -> Outlook:
    options = ["--no-build", "--no-header", "--no-annotate", "--python", sys.executable, "--python-version", minor]
    done = _uv(["pip", "compile", "-", *options], variables, "\n".join(requirements))
    asked = " with ".join(requirements)
    if done.returncode:
        reason = one_line(done.stderr.partition("error: ")[2] or done.stderr)[:600]
        # The install may build a package from source, which a check must not do.
        if "No solution found" in reason and "--no-build" not in done.stderr:
            return Outlook("fails", "install", f"{asked} cannot be installed. {reason}")
        return Outlook("warning", "install", f"{asked} could not be resolved from wheels alone. {reason}")
    if cpu_build := re.search(r"^torch==\S+\+cpu", done.stdout, re.MULTILINE):
        remedy = "Take the index or folder of CPU builds out of pip's settings."
        return Outlook("fails", "install", f"{asked} would get {cpu_build[0]}, which cannot use a GPU. {remedy}")
    return Outlook("ok", "install", f"{asked} resolves to {len(done.stdout.splitlines())} package(s).")


def _check_compiler(spec: GpuEngine | LabEngine, python: Path | None) -> Iterator[Outlook]:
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
        level: Gravity = "warning" if spec.executable else "fails"
        yield Outlook(level, "compiler", f"{problem} On Debian or Ubuntu: apt install gcc python3-dev")
