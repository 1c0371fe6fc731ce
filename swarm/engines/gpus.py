"""Find this machine's GPUs, and share them out among engines."""

import os
import shutil
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from swarm.engines.specs import GpuEngine
from swarm.errors import SwarmError

_FIELDS = ("index", "uuid", "name", "memory.total", "memory.free", "driver_version")
_ANSWER_SECONDS = 20


@dataclass(frozen=True)
class GpuCard:
    """What nvidia-smi says of one GPU. It does not know the memory of every kind."""

    index: str
    uuid: str
    name: str
    total_bytes: int | None
    free_bytes: int | None
    driver: str


def gpu_cards() -> tuple[GpuCard, ...]:
    if not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except subprocess.TimeoutExpired:
        raise SwarmError(f"nvidia-smi did not answer within {_ANSWER_SECONDS} s.") from None
    if listing.returncode:
        raise SwarmError(f"nvidia-smi failed: {(listing.stdout + listing.stderr).strip()}")
    return tuple(_card(line) for line in listing.stdout.splitlines() if line.strip())


def _card(line: str) -> GpuCard:
    index, uuid, name, total, free, driver, *_ = *map(str.strip, line.split(",")), *[""] * len(_FIELDS)
    total_bytes, free_bytes = (int(mebibytes) << 20 if mebibytes.isdecimal() else None for mebibytes in (total, free))
    return GpuCard(index, uuid, name, total_bytes, free_bytes, driver)


def as_indices(names: Sequence[str]) -> tuple[str, ...]:
    """Turn each UUID, or a start that only one has, into its GPU's index. vLLM 0.19.1 takes nothing else."""
    cards = gpu_cards() if any(name.startswith("GPU-") for name in names) else ()
    matches = ([card.index for card in cards if card.uuid.startswith(name)] for name in names)
    return tuple(found[0] if len(found) == 1 else name for name, found in zip(names, matches, strict=True))


def visible_gpus() -> tuple[str, ...]:
    """The GPUs that we may use, by index. A MIG slice has none, and keeps its name."""
    indices = tuple(card.index for card in gpu_cards())
    if not indices or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return indices
    names = as_indices(os.environ["CUDA_VISIBLE_DEVICES"].replace(" ", "").split(","))
    return tuple(name for name in dict.fromkeys(names) if name in indices or name.startswith("MIG-"))


def require_gpus(spec: GpuEngine, visible: Sequence[str]) -> None:
    """Refuse an engine that cannot run here even alone."""
    if pick_gpus(spec, visible) is None:
        among = f" among devices {', '.join(map(str, spec.devices))}" if spec.devices else ""
        found = f"{len(visible)} ({', '.join(visible)})" if visible else "none"
        raise SwarmError(
            f"{spec.label} with {spec.model} needs {spec.local_gpus} GPU(s){among}, but this machine offers {found}. "
            "Nothing was downloaded. Lower tensor_parallel, give a running server's URL, or use the lab."
        )


def pick_gpus(spec: GpuEngine, visible: Sequence[str], taken: Collection[str] = ()) -> tuple[str, ...] | None:
    """Free GPUs for one engine, or None if it must wait its turn."""
    named = list(map(str, spec.devices or visible))
    allowed = dict.fromkeys(named if set(named) <= set(visible) else as_indices(named))
    free = tuple(gpu for gpu in allowed if gpu in visible and gpu not in taken)
    if spec.nodes > 1:
        # Ray places the workers, so such an engine shares the machine with no other.
        return tuple(visible) if len(free) >= spec.local_gpus and not taken else None
    return free[: spec.local_gpus] if len(free) >= spec.local_gpus else None
