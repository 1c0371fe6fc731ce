"""Hold an engine and its weights against this machine's GPUs, their driver, and its disks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from experiments.runner.checks import CheckResult, ManagedEngines, fails, ok, warning
from swarm.engines import GpuEngine
from swarm.engines.gpus import GpuCard, pick_gpus, require_gpus
from swarm.engines.install import environment_of
from swarm.engines.model_files import ModelFiles
from swarm.engines.needs import GpuNeeds
from swarm.errors import SwarmError

# From NVIDIA's "Minor Version Compatibility": any build of a major version runs on these drivers and later ones.
_OLDEST_DRIVER = {12: 525, 13: 580}
_TIGHT = 0.85
"""The part of an engine's memory above which weights leave doubtful room for the KV cache."""


def check_count(spec: GpuEngine, visible: Sequence[str]) -> Iterator[CheckResult]:
    try:
        require_gpus(spec, visible)
    except SwarmError as error:
        yield fails("GPUs", str(error))
    else:
        yield ok("GPUs", f"It needs {spec.local_gpus} of the {len(visible)} here.")
    if spec.nodes > 1:
        yield warning("GPUs", "Only this machine is checked, and only it gets the weights ahead of time.")


def check_names(spec: GpuEngine, needs: GpuNeeds, visible: Sequence[str]) -> Iterator[CheckResult]:
    """A MIG slice has no index, and a plan's `environment` overrules the indices that we pass."""
    forced = spec.environment.get("CUDA_VISIBLE_DEVICES")
    if forced is not None:
        advice = "CUDA_VISIBLE_DEVICES in its environment overrules the GPUs that were checked. Use `devices`."
        yield warning("GPUs", advice)
    given = forced.replace(" ", "").split(",") if forced else pick_gpus(spec, visible) or ()
    name = next((name for name in given if not name.isdecimal()), None)
    if name and needs.takes_gpu_names is None:
        yield warning("GPUs", f"{spec.label} may take only indices in CUDA_VISIBLE_DEVICES, not {name}.")
    elif name and not needs.takes_gpu_names:
        yield fails("GPUs", f"{spec.label} takes only indices in CUDA_VISIBLE_DEVICES, not {name}.")


def check_driver(spec: GpuEngine, needs: GpuNeeds, cards: Sequence[GpuCard]) -> CheckResult:
    if needs.cuda not in _OLDEST_DRIVER:
        return warning("driver", f"The CUDA version of {spec.label} is not known.")
    oldest, driver = _OLDEST_DRIVER[needs.cuda], cards[0].driver if cards else ""
    wanted = f"{spec.label} is built for CUDA {needs.cuda}, which needs driver {oldest} or later."
    if not (major := driver.partition(".")[0]).isdecimal():
        return warning("driver", f"{wanted} No driver's version was found.")
    if int(major) >= oldest:
        return ok("driver", f"{wanted} This is {driver}.")
    if needs.has_own_driver_libraries:
        return warning("driver", f"{wanted} This is {driver}, so it depends on forward compatibility.")
    remedy = "Update it, or install a build for this driver and give it as `executable`."
    return fails("driver", f"{wanted} This is {driver}. {remedy}")


def check_memory(
    spec: GpuEngine, needs: GpuNeeds, cards: Sequence[GpuCard], size: float | None
) -> Iterator[CheckResult]:
    """`cards` are those that the engine would get."""
    known = [(card, card.total_bytes, card.free_bytes) for card in cards if card.total_bytes]
    if not known or len(known) < len(cards):
        yield warning("memory", "The memory of its GPUs is not known.")
        return
    share = needs.memory_share
    busy = [
        f"GPU {card.index} has {free / 1e9:.1f} of {total / 1e9:.1f} GB"
        for card, total, free in known
        if free is not None and free < total * (share or 0.9)
    ]
    if busy and share:
        claim = f"It claims {share:.0%} of each GPU, and less is free: {', '.join(busy)}."
        yield fails("memory", f"{claim} Stop what runs there, or choose other `devices`.")
    elif busy:
        yield warning("memory", f"Not all memory is free: {', '.join(busy)}.")
    if size is None:
        yield warning("memory", "Whether the weights fit is not known.")
        return
    card, smallest, _ = min(known, key=lambda each: each[1])
    count = spec.tensor_parallel * spec.pipeline_parallel
    room = count * smallest * (share or 1)
    part = f"{share:.0%} of " if share else ""
    facts = f"The weights take {size / 1e9:.1f} GB of {room / 1e9:.1f} GB ({part}{count} x {card.name})."
    if size < room * _TIGHT:
        yield ok("memory", facts)
    elif size < room:
        left = f"{(room - size) / count / 1e9:.1f} GB a GPU"
        yield warning("memory", f"{facts} That leaves {left}, which may be too little for the KV cache.")
    elif needs.shrinks_weights:
        yield warning("memory", f"{facts} They fit only if its flags shrink or offload them.")
    else:
        yield fails("memory", f"{facts} Use more or larger GPUs.")


def room_left(spec: GpuEngine, needs: GpuNeeds, cards: Sequence[GpuCard], size: float | None) -> float:
    """The bytes that the weights leave on each GPU. 0 where that is not known."""
    claimed = min((card.total_bytes or 0 for card in cards), default=0) * (needs.memory_share or 1)
    return max(0, claimed - size / (spec.tensor_parallel * spec.pipeline_parallel)) if size else 0


def weights_size(spec: GpuEngine, files: ModelFiles) -> float | None:
    """What the plan states wins, since weights may take less in memory than on disk."""
    return spec.weights_gb * 1e9 if spec.weights_gb else files.size


def check_weights(spec: GpuEngine, files: ModelFiles) -> CheckResult:
    if files.size is not None:
        missing = sum(files.missing.values())
        state = f"{missing / 1e9:.1f} GB are still to be fetched" if missing else "they are on this machine"
        return ok("weights", f"Those of {spec.model} take {files.size / 1e9:.1f} GB, and {state}.")
    taken = f"The plan's {spec.weights_gb:g} GB is used." if spec.weights_gb else "State their size as `weights_gb`."
    return warning("weights", f"Those of {spec.model} were not found: {files.doubt}. {taken}")


def check_disks(engines: ManagedEngines, models: Mapping[str, ModelFiles]) -> Iterator[CheckResult]:
    """What goes to one file system is added up."""
    wanted: dict[tuple[Path, str], float] = {}
    for server, spec in engines.items():
        if not spec.executable and not (environment := environment_of(spec)).is_whole:
            needed = environment.backend.needed_bytes(gpu=isinstance(spec, GpuEngine))
            wanted[environment.path.parent, environment.name] = needed
        if isinstance(spec, GpuEngine) and (files := models.get(server)):
            if files.cache and (size := sum(files.missing.values()) if files.size else weights_size(spec, files)):
                wanted[files.cache, spec.model] = size
            elif files.size is None:
                yield warning("disk", f"The weights of {spec.model} are not counted.").about(server)
    disks: dict[int, list[tuple[Path, str]]] = {}
    for place in wanted:
        disks.setdefault(_existing(place[0]).stat().st_dev, []).append(place)
    for places in disks.values():
        needed, free = sum(map(wanted.__getitem__, places)), shutil.disk_usage(_existing(places[0][0])).free
        parts = ", ".join(f"{wanted[place] / 1e9:.1f} for {place[1]}" for place in places)
        folders = " and ".join(dict.fromkeys(str(folder) for folder, _ in places))
        facts = f"{needed / 1e9:.1f} GB go to {folders} ({parts}), where {free / 1e9:.1f} GB are free."
        if needed < free:
            yield ok("disk", facts)
        else:
            yield fails("disk", f"{facts} HF_HOME moves the weights, and SWARM_CACHE the engines.")


def _existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())
