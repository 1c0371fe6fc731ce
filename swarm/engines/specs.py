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
from swarm.engines.settings import GpuSettings, LabSettings, ServerSettings
from swarm.errors import UsageError
from swarm.wire.endpoint import Endpoint

_ADDRESS_FLAGS = {"--host": "the launcher binds 127.0.0.1", "--port": "the launcher picks the port"}


class LabEngine(LabSettings, frozen=True, kw_only=True, tag="lab"):
    """A real engine on the CPU. vLLM gets a scripted model in place of the weights."""

    def __post_init__(self) -> None:
        _check_with_backend(self)
        super().__post_init__()

    @property
    def label(self) -> str:
        return self.checkout or _label(self)


class GpuEngine(GpuSettings, frozen=True, kw_only=True, tag="gpu"):
    """An engine with real weights on this machine's GPUs."""

    def __post_init__(self) -> None:
        _check_with_backend(self)
        super().__post_init__()

    @property
    def label(self) -> str:
        return _label(self)


def _label(spec: ServerSettings) -> str:
    return spec.executable or f"{backend_named(spec.backend).title} {spec.version}"


def _check_with_backend(spec: ServerSettings) -> None:
    try:
        backend = backend_named(spec.backend)
        Version(spec.version)
    except UsageError as error:
        raise ValueError(str(error)) from None
    except InvalidVersion:
        example = backend.default_version
        raise ValueError(f"{spec.version!r} is not a {backend.title} version, such as {example}") from None
    reserved = {**_ADDRESS_FLAGS, **backend.reserved_flags}
    for flag in spec.flags:
        name = flag.partition("=")[0].replace("_", "-")
        if name in reserved:
            raise ValueError(f"{name} cannot be a server flag: {reserved[name]}")
    for fix in spec.fixes:
        if fix not in backend.fixes:
            raise ValueError(f"{backend.title} cannot load the fix `{fix}`. Use the proxy")
    for name in spec.environment:
        if name.upper().endswith(("KEY", "TOKEN", "SECRET", "PASSWORD")):
            raise ValueError(f"{name} cannot be set here, since plans are recorded. Export it in your shell")


class UrlEngine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind", tag="url"):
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
