"""What an engine asks of the machine, as far as that is known before it is installed."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class HubRequest:
    """How an engine asks Hugging Face for its model."""

    revision: str | None = None
    cache: str | None = None


@dataclass(frozen=True)
class GpuNeeds:
    """None stands for what is not known."""

    requirement: str | None = None
    """What pip is asked for."""
    cuda: int | None = None
    """The major version of CUDA that its build links."""
    has_own_driver_libraries: bool = False
    """Whether NVIDIA's forward compatibility may let it run on an older driver."""
    memory_share: float | None = None
    """The part of each GPU's memory that it claims, and that must be free."""
    shrinks_weights: bool = False
    """Whether its flags may make the weights take less GPU memory than disk."""
    context_tokens: int | None = None
    takes_gpu_names: bool | None = None
    """Whether `CUDA_VISIBLE_DEVICES` may hold anything but indices."""
    compiles_c: bool = False
    """Whether its start needs a C compiler and Python's headers."""
    hub: HubRequest | None = None
    """None if the weights cannot be fetched for it."""
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True)
class ArgumentCheck:
    """What a release's own parser made of some command lines."""

    refusals: tuple[str, ...] = ()
    """For each line, why it is refused, or nothing."""
    trouble: str = ""
    """Why the parser could not be asked."""
    is_broken: bool = False
    """Whether that is because the server itself cannot be imported."""


def flag_value(flags: Sequence[str], *names: str) -> str | None:
    """The last value given to an option. It is empty if there is none, and None if the option is absent."""
    found = None
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        name, equals, value = flag.partition("=")
        if name.replace("_", "-") in names:
            found = value if equals else "" if following.startswith("--") else following
    return found
