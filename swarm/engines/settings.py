"""What a backend is told in order to start its engine."""

from typing import Annotated

import msgspec

from swarm.lab.choice import DEFAULT_DIALECT, ModelChoice
from swarm.lab.script import LabScript
from swarm.repairs.drop_ins import FixKind

DEFAULT_BACKEND_NAME, DEFAULT_VERSION = "vllm", "0.28.0"

Positive = Annotated[int, msgspec.Meta(ge=1)]


class ServerSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """What the lab and a GPU engine share."""

    backend: str = DEFAULT_BACKEND_NAME
    """A name in `BACKENDS`."""
    version: str = DEFAULT_VERSION
    """The release to install."""
    executable: str | None = None
    """An existing program, or the environment that holds it, to use instead."""
    tensor_parallel: Positive = 1
    flags: tuple[str, ...] = ()
    """More arguments of the server. They come last, so they overrule ours."""
    fixes: tuple[FixKind, ...] = ()
    """Drop-in files of `swarm fix` to load."""
    environment: dict[str, str] = {}
    """More environment variables. A `PYTHONPATH` is added to the one in force."""
    packages: tuple[str, ...] = ()
    """More requirements to install beside the engine, such as `transformers<5`."""
    start_timeout: Annotated[float, msgspec.Meta(gt=0)] = 3600
    """Seconds to wait for health."""


class LabSettings(ServerSettings, frozen=True, kw_only=True):
    dialect: str = DEFAULT_DIALECT
    """A shipped format. If it is empty, the format is learned from the chat template, or from the tokenizer's."""
    script: LabScript = LabScript()
    tokenizer: str | None = None
    """A real tokenizer to use in place of the stand-in."""
    format: str | None = None
    """A file that `swarm format --json` wrote."""
    chat_template: str | None = None
    tool_parser: str | None = None
    """By default, that of the shipped format which writes the same. So is the reasoning parser."""
    reasoning_parser: str | None = None
    parser_plugin: str | None = None
    """A Python file that registers parsers."""
    checkout: str | None = None
    """A source tree whose Python files run in place of those that are installed."""
    weights: str | None = None
    """A real model to run in place of the script: its folder, or its id on Hugging Face."""

    def __post_init__(self) -> None:
        if self.weights and self.script != LabScript():
            raise ValueError("real weights follow no script. Leave out either the weights or the script's settings")
        if self.weights and self.tensor_parallel > 1:
            raise ValueError("real weights run in one process, so tensor_parallel must be 1")

    @property
    def model_choice(self) -> ModelChoice:
        return ModelChoice(**{name: getattr(self, name) or None for name in ModelChoice.__struct_fields__})


class GpuSettings(ServerSettings, frozen=True, kw_only=True):
    model: Annotated[str, msgspec.Meta(pattern=r"^[^-]")]
    """A model's name on the hub, or its folder."""
    weights_gb: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """The size of the weights, for a preflight that cannot look it up."""
    decode_context_parallel: Positive = 1
    pipeline_parallel: Positive = 1
    devices: tuple[int | str, ...] = ()
    """The GPUs that it may use, as `CUDA_VISIBLE_DEVICES` names them. By default, any."""
    nodes: Positive = 1
    """Machines that share the model, through a Ray cluster that is already up."""

    def __post_init__(self) -> None:
        if self.tensor_parallel % self.decode_context_parallel:
            raise ValueError("tensor_parallel must be a multiple of decode_context_parallel")
        if self.tensor_parallel * self.pipeline_parallel % self.nodes:
            raise ValueError("tensor_parallel times pipeline_parallel must be a multiple of nodes")

    @property
    def local_gpus(self) -> int:
        """GPUs that it takes on this machine. Decode context parallelism reuses the tensor-parallel ones."""
        return self.tensor_parallel * self.pipeline_parallel // self.nodes
