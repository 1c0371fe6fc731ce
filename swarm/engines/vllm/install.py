"""Install the makers' vLLM wheel for the lab, less its GPU libraries."""

import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from swarm.cache import cache_folder, locked
from swarm.engines.steps import InstallSteps
from swarm.errors import SwarmError

TORCH = "torch==2.13.0"
"""The lab computes nothing with torch, so this one serves every release, whatever that pins."""

_GPU_ONLY = (
    *("torch", "triton", "flashinfer", "nvidia", "quack", "pynvvideo", "tilelang", "nvtx", "fastsafetensors"),
    *("instanttensor", "tokenspeed", "humming", "apache-tvm", "xformers", "cuda-", "cupy"),
)


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise SwarmError(
            f"vLLM's wheels need Linux on x86-64 or ARM64, and this is {platform.system()} on {platform.machine()}. "
            "Give a running server with --endpoint URL."
        )


def lab_requirements(declared: Iterable[str], python: str = "") -> list[Requirement]:
    """What vLLM requires on this machine, less torch and the libraries that only a GPU uses."""
    markers = {"extra": ""} | ({"python_version": python, "python_full_version": f"{python}.0"} if python else {})
    return [
        requirement
        for requirement in map(Requirement, declared)
        if not canonicalize_name(requirement.name).startswith(_GPU_ONLY)
        and (requirement.marker is None or requirement.marker.evaluate(markers))
    ]


def install_for_lab(steps: InstallSteps, version: str) -> None:
    steps.pip_install("fetching vLLM's wheel", "--no-deps", "--only-binary", "vllm", f"vllm=={version}")
    site = next(steps.folder.glob("lib/python*/site-packages"))
    (vllm,) = metadata.distributions(name="vllm", path=[str(site)])
    requirements = lab_requirements(vllm.requires or (), steps.python_version)
    torch = torch_wheel(steps)
    # Other packages pin torch or ask for triton. The first line overrules them; the second is never true.
    overrides = steps.folder / "overrides.txt"
    overrides.write_text(f"torch @ {torch.as_uri()}\n" + ("triton; os_name == ''\n" * _is_cpu(torch)), encoding="utf-8")
    # uv splits this option's value at blanks, which a URL does not have.
    options = ("--overrides", overrides.as_uri())
    steps.pip_install(
        f"fetching {len(requirements)} requirements, about 2 GB", *options, "torch", *map(str, requirements)
    )


def torch_wheel(steps: InstallSteps) -> Path:
    """Fetch torch once for all environments. pip does it, so that the user's pip settings choose the build."""
    wanted = os.environ.get("SWARM_TORCH") or TORCH
    name = hashlib.sha256(wanted.encode()).hexdigest()[:12]
    folder = cache_folder() / "torch" / f"{name}-cpython-{steps.python_version.replace('.', '')}"
    with locked(folder.parent / "lock", lambda: steps.progress("  waiting for another command to fetch torch")):
        if not folder.exists():
            draft = folder.with_name("partial")
            shutil.rmtree(draft, ignore_errors=True)
            build = ("--only-binary", ":all:", "--python-version", steps.python_version)
            download = ("download", "--no-deps", *build, "--dest", str(draft), wanted)
            steps.run(f"fetching {wanted} with your pip settings", sys.executable, "-m", "pip", *download)
            draft.rename(folder)
    wheel = next(folder.glob("*.whl"))
    if not _is_cpu(wheel):
        steps.progress(f"  {wheel.name} is not a CPU build. It adds about 3 GB: see docs/reference/engines.md.")
    return wheel


def _is_cpu(wheel: Path) -> bool:
    return "+cpu" in wheel.name
