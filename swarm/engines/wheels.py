"""Engines that come as wheels from PyPI. The lab installs them without their GPU libraries."""

import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from swarm.cache import cache_folder, locked
from swarm.engines.backend import Backend
from swarm.engines.command import ServeCommand, inherited
from swarm.engines.settings import GpuSettings, LabSettings
from swarm.engines.steps import InstallSteps
from swarm.errors import SwarmError
from swarm.formats.hub import model_path
from swarm.lab.choice import choose_family
from swarm.lab.setup import LabSetup, prepare_lab
from swarm.lab.vocabulary import VOCABULARY_FILES

TORCH = "torch==2.13.0"
"""The lab computes nothing with torch, so this one serves every release, whatever that pins."""

_GPU_ONLY = (
    *("torch", "triton", "flashinfer", "nvidia", "quack", "pynvvideo", "tilelang", "nvtx", "fastsafetensors"),
    *("instanttensor", "tokenspeed", "humming", "apache-tvm", "xformers", "cuda-", "cupy"),
)


class WheelBackend(Backend):
    """Its `name` is also that of its package, and its program has a command `serve`."""

    needless: tuple[str, ...] = ()
    """The starts of more names that the lab leaves out of its requirements."""
    undeclared: tuple[str, ...] = ()
    """What it imports, and would have got only with those."""

    def check_machine(self) -> None:
        if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
            raise SwarmError(
                f"{self.title}'s wheels need Linux on x86-64 or ARM64, and this is {platform.system()} on "
                f"{platform.machine()}. Give a running server with --endpoint URL."
            )

    def needed_bytes(self, *, gpu: bool) -> float:
        return 15e9 if gpu else 4e9

    def install(self, steps: InstallSteps, version: str, *, gpu: bool) -> None:
        steps.create_virtual_environment()
        release = f"{self.name}=={version}"
        if gpu:
            steps.pip_install(f"fetching {self.title} and its GPU libraries, about 10 GB", release)
            return
        steps.pip_install(f"fetching {self.title}'s wheel", "--no-deps", "--only-binary", self.name, release)
        site = next(steps.folder.glob("lib/python*/site-packages"))
        (wheel,) = metadata.distributions(name=self.name, path=[str(site)])
        wanted = list(map(str, lab_requirements(wheel.requires or (), steps.python_version, self.needless)))
        torch, overrides = _torch_wheel(steps), steps.folder / "overrides.txt"
        # Other packages pin torch or ask for triton. The first line overrules them; the second is never true.
        no_triton = "triton; os_name == ''\n" if _is_cpu(torch) else ""
        overrides.write_text(f"torch @ {torch.as_uri()}\n{no_triton}", encoding="utf-8")
        # uv splits this option's value at blanks, which a URL does not have.
        arguments = ("--overrides", overrides.as_uri(), "torch", *self.undeclared, *wanted)
        steps.pip_install(f"fetching {len(wanted)} requirements, about 2 GB", *arguments)

    def lab_model(self, spec: LabSettings) -> str:
        return choose_family(spec.model_choice).served_name

    def listening(self, command: ServeCommand, port: int) -> ServeCommand:
        return super().listening(replace(command, arguments=("serve", *command.arguments)), port)


def scripted_lab(spec: LabSettings, scratch: Path) -> LabSetup:
    tokenizer = model_path(spec.tokenizer, VOCABULARY_FILES) if spec.tokenizer else None
    return prepare_lab(scratch / "lab", choose_family(spec.model_choice), spec.script, tokenizer=tokenizer)


def cpu_environment(spec: LabSettings, *layers: Mapping[str, str]) -> dict[str, str]:
    # Our environments are installed without bytecode. Keeping what the first start compiles halves later ones.
    bytecode = {} if spec.executable else {"PYTHONDONTWRITEBYTECODE": ""}
    return inherited(*layers, {"CUDA_VISIBLE_DEVICES": ""}, bytecode, spec.environment)


def gpu_environment(spec: GpuSettings, gpus: Sequence[str], **more: str) -> dict[str, str]:
    # In this order CUDA numbers the GPUs as nvidia-smi does.
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return inherited(devices, more, spec.environment)


def size_flag(flag: str, size: int) -> tuple[str, ...]:
    return (flag, str(size)) if size > 1 else ()


def lab_requirements(declared: Iterable[str], python: str = "", needless: tuple[str, ...] = ()) -> list[Requirement]:
    """What an engine requires on this machine, less torch and the libraries that only a GPU uses."""
    markers = {"extra": ""} | ({"python_version": python, "python_full_version": f"{python}.0"} if python else {})
    return [
        requirement
        for requirement in map(Requirement, declared)
        if not canonicalize_name(requirement.name).startswith(_GPU_ONLY + needless)
        and (requirement.marker is None or requirement.marker.evaluate(markers))
    ]


def _torch_wheel(steps: InstallSteps) -> Path:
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
