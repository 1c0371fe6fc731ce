"""Install a release of an engine into a cached environment."""

import ast
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from swarm.cache import cache_folder, locked
from swarm.engines.backend import Backend
from swarm.engines.backends import DEFAULT_BACKEND, backend_named
from swarm.engines.cache import Environment, Progress, quiet
from swarm.engines.specs import GpuEngine, LabEngine, find_executable
from swarm.engines.steps import InstallSteps
from swarm.errors import SwarmError, UsageError

_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}


def ensure_environment(
    version: str,
    progress: Progress = quiet,
    *,
    gpu: bool = False,
    backend: Backend = DEFAULT_BACKEND,
    packages: Sequence[str] = (),
) -> Environment:
    """The environment of one release, installed first if it is missing or was interrupted."""
    environment = Environment.of(version, gpu=gpu, backend=backend, packages=packages)
    if environment.is_whole:
        return environment
    backend.check_machine()
    check_packages(packages)
    waiting = f"Waiting for another command to install {backend.title} {version}."
    with locked(environment.install_lock, lambda: progress(waiting)):
        if not environment.is_whole:
            _install(environment, version, tuple(packages), progress, gpu=gpu)
    return environment


def ensure_engine(spec: GpuEngine | LabEngine, progress: Progress = quiet) -> Environment:
    gpu, backend = isinstance(spec, GpuEngine), backend_named(spec.backend)
    return ensure_environment(spec.version, progress, gpu=gpu, backend=backend, packages=spec.packages)


def environment_of(spec: GpuEngine | LabEngine) -> Environment:
    gpu, backend = isinstance(spec, GpuEngine), backend_named(spec.backend)
    return Environment.of(spec.version, gpu=gpu, backend=backend, packages=spec.packages)


def own_python(spec: GpuEngine | LabEngine) -> Path | None:
    """The Python that runs an engine, if it is installed and has one."""
    if not spec.executable:
        environment = environment_of(spec)
        return environment.python if environment.is_whole and environment.python.exists() else None
    try:
        python = find_executable(spec.executable, backend_named(spec.backend)).with_name("python")
    except UsageError:
        return None
    return python if python.exists() else None


def check_packages(packages: Sequence[str]) -> None:
    for package in packages:
        try:
            Requirement(package)
        except InvalidRequirement:
            raise UsageError(f"`packages` holds {package!r}, which is no requirement like transformers<5.") from None


def choose_python(versions: str) -> str:
    """Ours where it is among `versions`. Otherwise uv finds or downloads one."""
    return sys.executable if SpecifierSet(versions).contains(platform.python_version(), prereleases=True) else versions


def installer_variables() -> dict[str, str]:
    pip_config = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    return uv_variables(pip_config, os.environ)


def uv_variables(pip_config: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Give uv the indexes and certificates in the output of `pip config list`. uv's own variables win."""
    pip = dict(line.split("=", 1) for line in pip_config.splitlines() if "=" in line)
    variables = {}
    for section in ("global", "install", ":env:"):
        for option, name in _UV_NAMES.items():
            if value := pip.get(f"{section}.{option}"):
                separator = "," if option == "find-links" else " "
                variables[name] = separator.join(ast.literal_eval(value).split())
    if "UV_EXTRA_INDEX_URL" in variables:
        # pip takes the best release on any index. uv would stop at the first index that knows the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "300", **variables, **environ}


def _install(
    environment: Environment, version: str, packages: tuple[str, ...], progress: Progress, *, gpu: bool
) -> None:
    started, backend = time.monotonic(), environment.backend
    release = f"{backend.title} {version}"
    environment.clear()
    free, needed = shutil.disk_usage(environment.path.parent).free, backend.needed_bytes(gpu=gpu)
    if free < needed:
        raise SwarmError(
            f"{release} needs about {needed / 1e9:.0f} GB in {cache_folder()}, which has {free / 1e9:.1f} GB. "
            "Make room, or set SWARM_CACHE to a folder on another disk."
        )
    progress(f"Installing {release} into {environment.path}. This is done once.")
    log = environment.path.with_name(f"{environment.name}.log")
    log.write_bytes(b"")
    python = choose_python(backend.python_versions(version))
    steps = InstallSteps(environment.path, installer_variables(), log, progress, python, packages)
    try:
        backend.install(steps, version, gpu=gpu)
        if packages:
            steps.pip_install(f"adding {', '.join(packages)}", *packages)
    except SwarmError:
        environment.clear()
        raise
    environment.seal.touch()
    progress(f"Installed {release}: {environment.size() / 1e9:.1f} GB in {time.monotonic() - started:.0f} s.")
