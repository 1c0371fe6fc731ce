"""Whether the weights can be had, and whether the disks hold all that will be fetched."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from experiments.runner.checks.outlook import Managed, Outlook
from swarm.engines import GpuEngine
from swarm.engines.install import environment_of
from swarm.engines.model_files import ModelFiles


def weights_size(spec: GpuEngine, files: ModelFiles) -> float | None:
    """What the plan states wins, since weights may take less in memory than on disk."""
    return spec.weights_gb * 1e9 if spec.weights_gb else files.size


def check_weights(spec: GpuEngine, files: ModelFiles) -> Outlook:
    if files.size is not None:
        missing = sum(files.missing.values())
        state = f"{missing / 1e9:.1f} GB are still to be fetched" if missing else "they are on this machine"
        return Outlook("ok", "weights", f"Those of {spec.model} take {files.size / 1e9:.1f} GB, and {state}.")
    taken = f"The plan's {spec.weights_gb:g} GB is used." if spec.weights_gb else "State their size as `weights_gb`."
    return Outlook("warning", "weights", f"Those of {spec.model} were not found: {files.doubt}. {taken}")


def check_disks(engines: Managed, models: Mapping[str, ModelFiles]) -> Iterator[Outlook]:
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
                yield Outlook("warning", "disk", f"The weights of {spec.model} are not counted.").about(server)
    disks: dict[int, list[tuple[Path, str]]] = {}
    for place in wanted:
        disks.setdefault(_existing(place[0]).stat().st_dev, []).append(place)
    for places in disks.values():
        needed, free = sum(map(wanted.__getitem__, places)), shutil.disk_usage(_existing(places[0][0])).free
        parts = ", ".join(f"{wanted[place] / 1e9:.1f} for {place[1]}" for place in places)
        folders = " and ".join(dict.fromkeys(str(folder) for folder, _ in places))
        facts = f"{needed / 1e9:.1f} GB go to {folders} ({parts}), where {free / 1e9:.1f} GB are free."
        if needed < free:
            yield Outlook("ok", "disk", facts)
        else:
            yield Outlook("fails", "disk", f"{facts} HF_HOME moves the weights, and SWARM_CACHE the engines.")


def _existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())
