"""Hold an engine against this machine's GPUs and their driver."""

from collections.abc import Iterator, Sequence

from experiments.runner.checks.outlook import Outlook
from swarm.engines import GpuEngine
from swarm.engines.gpus import GpuCard, pick_gpus, require_gpus
from swarm.engines.needs import GpuNeeds
from swarm.errors import SwarmError

# From NVIDIA's "Minor Version Compatibility": any build of a major version runs on these drivers and later ones.
_OLDEST_DRIVER = {12: 525, 13: 580}
_TIGHT = 0.85
"""The part of an engine's memory above which weights leave doubtful room for the KV cache."""


def check_count(spec: GpuEngine, visible: Sequence[str]) -> Iterator[Outlook]:
    try:
        require_gpus(spec, visible)
    except SwarmError as error:
        yield Outlook("fails", "GPUs", str(error))
    else:
        yield Outlook("ok", "GPUs", f"It needs {spec.local_gpus} of the {len(visible)} here.")
    if spec.nodes > 1:
        yield Outlook("warning", "GPUs", "Only this machine is checked, and only it gets the weights ahead of time.")


def check_names(spec: GpuEngine, needs: GpuNeeds, visible: Sequence[str]) -> Iterator[Outlook]:
    """A MIG slice has no index, and a plan's `environment` overrules the indices that we pass."""
    forced = spec.environment.get("CUDA_VISIBLE_DEVICES")
    if forced is not None:
        advice = "CUDA_VISIBLE_DEVICES in its environment overrules the GPUs that were checked. Use `devices`."
        yield Outlook("warning", "GPUs", advice)
    given = forced.replace(" ", "").split(",") if forced else pick_gpus(spec, visible) or ()
    name = next((name for name in given if not name.isdecimal()), None)
    if name and needs.takes_gpu_names is None:
        yield Outlook("warning", "GPUs", f"{spec.label} may take only indices in CUDA_VISIBLE_DEVICES, not {name}.")
    elif name and not needs.takes_gpu_names:
        yield Outlook("fails", "GPUs", f"{spec.label} takes only indices in CUDA_VISIBLE_DEVICES, not {name}.")


def check_driver(spec: GpuEngine, needs: GpuNeeds, cards: Sequence[GpuCard]) -> Outlook:
    if needs.cuda not in _OLDEST_DRIVER:
        return Outlook("warning", "driver", f"The CUDA version of {spec.label} is not known.")
    oldest, driver = _OLDEST_DRIVER[needs.cuda], cards[0].driver if cards else ""
    wanted = f"{spec.label} is built for CUDA {needs.cuda}, which needs driver {oldest} or later."
    if not (major := driver.partition(".")[0]).isdecimal():
        return Outlook("warning", "driver", f"{wanted} No driver's version was found.")
    if int(major) >= oldest:
        return Outlook("ok", "driver", f"{wanted} This is {driver}.")
    if needs.has_own_driver_libraries:
        return Outlook("warning", "driver", f"{wanted} This is {driver}, so it depends on forward compatibility.")
    remedy = "Update it, or install a build for this driver and give it as `executable`."
    return Outlook("fails", "driver", f"{wanted} This is {driver}. {remedy}")


def check_memory(spec: GpuEngine, needs: GpuNeeds, cards: Sequence[GpuCard], size: float | None) -> Iterator[Outlook]:
    """`cards` are those that the engine would get."""
    known = [(card, card.total_bytes, card.free_bytes) for card in cards if card.total_bytes]
    if not known or len(known) < len(cards):
        yield Outlook("warning", "memory", "The memory of its GPUs is not known.")
        return
    share = needs.memory_share
    busy = [
        f"GPU {card.index} has {free / 1e9:.1f} of {total / 1e9:.1f} GB"
        for card, total, free in known
        if free is not None and free < total * (share or 0.9)
    ]
    if busy and share:
        claim = f"It claims {share:.0%} of each GPU, and less is free: {', '.join(busy)}."
        yield Outlook("fails", "memory", f"{claim} Stop what runs there, or choose other `devices`.")
    elif busy:
        yield Outlook("warning", "memory", f"Not all memory is free: {', '.join(busy)}.")
    if size is None:
        yield Outlook("warning", "memory", "Whether the weights fit is not known.")
        return
    card, smallest, _ = min(known, key=lambda each: each[1])
    count = spec.tensor_parallel * spec.pipeline_parallel
    room = count * smallest * (share or 1)
    part = f"{share:.0%} of " if share else ""
    facts = f"The weights take {size / 1e9:.1f} GB of {room / 1e9:.1f} GB ({part}{count} x {card.name})."
    if size < room * _TIGHT:
        yield Outlook("ok", "memory", facts)
    elif size < room:
        left = f"{(room - size) / count / 1e9:.1f} GB a GPU"
        yield Outlook("warning", "memory", f"{facts} That leaves {left}, which may be too little for the KV cache.")
    elif needs.shrinks_weights:
        yield Outlook("warning", "memory", f"{facts} They fit only if its flags shrink or offload them.")
    else:
        yield Outlook("fails", "memory", f"{facts} Use more or larger GPUs.")
