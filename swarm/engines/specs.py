"""The three kinds of engine, as a plan or a flag describes them."""

import contextlib
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.version import InvalidVersion, Version

from swarm.engines.backend import Backend
from swarm.engines.backends import BACKENDS, DEFAULT_BACKEND, backend_named
from swarm.errors import UsageError
from swarm.lab.choice import DEFAULT_DIALECT, ModelChoice
from swarm.lab.script import LabScript
from swarm.repairs.drop_ins import FixKind
from swarm.wire.endpoint import Endpoint

DEFAULT_VERSION = DEFAULT_BACKEND.default_version

Positive = Annotated[int, msgspec.Meta(ge=1)]

_ADDRESS_FLAGS = {"--host": "the launcher binds 127.0.0.1", "--port": "the launcher picks the port"}


class _Spec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    pass


class ManagedEngine(_Spec, frozen=True, kw_only=True):
    """What the lab and a GPU engine share: both are started and stopped by us."""

    backend: str = DEFAULT_BACKEND.name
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

    def __post_init__(self) -> None:
        try:
            backend = backend_named(self.backend)
            Version(self.version)
        except UsageError as error:
            raise ValueError(str(error)) from None
        except InvalidVersion:
            example = backend.default_version
            raise ValueError(f"{self.version!r} is not a {backend.title} version, such as {example}") from None
        reserved = {**_ADDRESS_FLAGS, **backend.reserved_flags}
        for flag in self.flags:
            name = flag.partition("=")[0].replace("_", "-")
            if name in reserved:
                raise ValueError(f"{name} cannot be a server flag: {reserved[name]}")
        for fix in self.fixes:
            if fix not in backend.fixes:
                raise ValueError(f"{backend.title} cannot load the fix `{fix}`. Use the proxy")
        for name in self.environment:
            if name.upper().endswith(("KEY", "TOKEN", "SECRET", "PASSWORD")):
                raise ValueError(f"{name} cannot be set here, since plans are recorded. Export it in your shell")

    @property
    def label(self) -> str:
        return self.executable or f"{backend_named(self.backend).title} {self.version}"


class LabEngine(ManagedEngine, frozen=True, kw_only=True, tag="lab"):
    """A real engine on the CPU. vLLM gets a scripted model in place of the weights."""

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
        super().__post_init__()
        if self.weights and self.script != LabScript():
            raise ValueError("real weights follow no script. Leave out either the weights or the script's settings")
        if self.weights and self.tensor_parallel > 1:
            raise ValueError("real weights run in one process, so tensor_parallel must be 1")

    @property
    def label(self) -> str:
        return self.checkout or super().label

    @property
    def model_choice(self) -> ModelChoice:
        return msgspec.convert(self, ModelChoice, from_attributes=True)


class GpuEngine(ManagedEngine, frozen=True, kw_only=True, tag="gpu"):
    """An engine with real weights on this machine's GPUs."""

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
        super().__post_init__()
        if self.tensor_parallel % self.decode_context_parallel:
            raise ValueError("tensor_parallel must be a multiple of decode_context_parallel")
        if self.tensor_parallel * self.pipeline_parallel % self.nodes:
            raise ValueError("tensor_parallel times pipeline_parallel must be a multiple of nodes")

    @property
    def local_gpus(self) -> int:
        """GPUs that it takes on this machine. Decode context parallelism reuses the tensor-parallel ones."""
        return self.tensor_parallel * self.pipeline_parallel // self.nodes


class UrlEngine(_Spec, frozen=True, kw_only=True, tag="url"):
    """A server that is already running."""

    url: str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """Its address, or those of several replicas."""
    model: str | None = None
    """The model to ask for. By default, the one that it serves."""

    def __post_init__(self) -> None:
        for url in self.urls:
            Endpoint(url)

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url,) if isinstance(self.url, str) else self.url

    @property
    def label(self) -> str:
        return ", ".join(repr(Endpoint(url)) for url in self.urls)


EngineSpec = LabEngine | GpuEngine | UrlEngine


def parse_engine(text: str) -> LabEngine | UrlEngine:
    """Read `vllm==0.28.0` or `0.28.0`, a backend's name, the path of an environment, program or checkout, or a URL."""
    text = text.strip()
    if "://" in text:
        return UrlEngine(url=text)
    if release := parse_release(text):
        # A bare name means the program on PATH, where there is one.
        return _existing(text) if shutil.which(text) else release
    if not text or not (Path(text).expanduser().exists() or shutil.which(text) or "/" in text):
        releases = " or ".join(f"{backend.name}=={backend.default_version}" for backend in BACKENDS)
        raise UsageError(
            f"{text!r} is not an engine. Give a release such as {releases}, "
            "the path of an environment or a checkout, or a URL."
        )
    return _existing(text)


def parse_release(text: str) -> LabEngine | None:
    """Read `NAME==V`, a name alone for its default release, or a version alone for the default backend."""
    text = text.lower().replace(" ", "")
    for backend in BACKENDS:
        version = backend.default_version if text == backend.name else text.removeprefix(f"{backend.name}==")
        if version != text or backend is DEFAULT_BACKEND:
            with contextlib.suppress(InvalidVersion):
                return LabEngine(backend=backend.name, version=str(Version(version)))
    return None


def _existing(text: str) -> LabEngine:
    """The backend is told by the program's name. A program of any other name is taken for the default backend."""
    path = Path(text).expanduser()
    for backend in BACKENDS:
        if path.is_dir() and (version := backend.release_under(path)):
            # A checkout's own environment has the libraries that it needs, which may be newer than any release's.
            own = shutil.which(str(_program_at(path.absolute() / ".venv", backend)))
            return LabEngine(backend=backend.name, version=version, executable=own, checkout=str(path.absolute()))
    named = (b for b in BACKENDS if (found := shutil.which(_program_at(path, b))) and Path(found).name == b.program)
    backend = next(named, DEFAULT_BACKEND)
    executable = str(find_executable(text, backend))
    return LabEngine(backend=backend.name, version=backend.default_version, executable=executable)


def find_executable(text: str, backend: Backend = DEFAULT_BACKEND) -> Path:
    """The backend's program that `text` names: itself, its environment, or that environment's Python."""
    path = _program_at(Path(text).expanduser(), backend)
    if not (found := shutil.which(path)):
        raise UsageError(f"There is no {backend.program} program at {path}.")
    return Path(found).absolute()


def _program_at(path: Path, backend: Backend) -> Path:
    if path.is_dir():
        return path / "bin" / backend.program
    return path.with_name(backend.program) if path.name.startswith("python") else path


def split_flags(text: str) -> tuple[str, ...]:
    """Split server flags as a shell would."""
    try:
        return tuple(shlex.split(text.replace("\\\n", " ")))
    except ValueError as error:
        raise UsageError(f"The server flags cannot be read: {error}.") from None
