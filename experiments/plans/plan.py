"""Read a plan file, the user's or a shipped one."""

import hashlib
import json
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from analysis.design import DEFAULT_ALPHA, DEFAULT_MARGIN, Design
from experiments.plans.arms import SETTINGS, PlannedArm, build_arms
from experiments.plans.engines import read_engine
from experiments.plans.workload import Workload
from swarm.errors import SwarmError, UsageError
from swarm.flags import as_flags
from swarm.validation import convert, suggest
from swarm.wire.endpoint import Endpoint
from swarm.wire.redaction import redact_text

MAX_BLOCKS = 10_000
_MAX_BYTES = 2**20
_SHIPPED = Path(__file__).with_name("shipped")
# These may change between a kill and its resume, since they change no result.
_NOT_IN_FINGERPRINT = ("description", "labs_at_once", "retry_wait")
_URL_USER = re.compile(r"(?<=://)[^/\s\"']*@")

_Blocks = Annotated[int, Meta(ge=1, le=MAX_BLOCKS)]


class PlanFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The top level of a plan."""

    description: str = ""
    design: Literal["one-at-a-time", "factorial"] = "one-at-a-time"
    blocks: _Blocks = 10
    blocks_per_group: _Blocks = 1
    """Blocks that an engine serves before the next takes its turn."""
    alpha: Annotated[float, Meta(gt=0, lt=0.5)] = DEFAULT_ALPHA
    margin: Annotated[float, Meta(gt=0, lt=1)] = DEFAULT_MARGIN
    early_stop: bool = False
    stop_chance: bool = False
    """After each run, ask the engine for the exact chance of a stop after each reply's thinking."""
    traffic: Annotated[str, Meta(min_length=1)] | None = None
    """A record whose requests are sent in place of the swarm's own tasks."""
    labs_at_once: Annotated[int, Meta(ge=1)] = 4
    """The most lab engines to keep up. Each takes about 1.3 GB."""
    retry_wait: Annotated[float, Meta(ge=0, le=86_400)] = 20
    """Seconds to give a server at a URL to recover, before a spoilt run is tried again."""
    baseline: dict[str, Any] = {}
    factors: dict[str, Any] = {}
    engines: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a plan."""

    blocks: int | None = None
    endpoint: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Plan:
    name: str
    file: PlanFile
    arms: tuple[PlannedArm, ...]
    """The baseline first."""
    text: str
    """The plan as it was written, less any secret."""
    command: str
    fingerprint: str

    @property
    def design(self) -> Design:
        return Design(
            arms=[arm.described() for arm in self.arms],
            kind=self.file.design,
            blocks=self.file.blocks,
            blocks_per_group=self.file.blocks_per_group,
            alpha=self.file.alpha,
            margin=self.file.margin,
            early_stop=self.file.early_stop,
        )


def shipped_plans() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}


def load_plan(source: str, overrides: Overrides | None = None) -> Plan:
    """Read and check a plan, without touching any engine. `source` is a path or a shipped plan's name."""
    overrides = overrides or Overrides()
    path = _find(source)
    text, document = _read(path, source)
    if not document:
        raise UsageError(f"{source} sets nothing. `swarm experiment quick --show` prints a plan to start from.")
    if overrides.model and not overrides.endpoint:
        raise UsageError("--model goes with --endpoint.")
    if overrides.blocks is not None:
        document["blocks"] = overrides.blocks
    if misplaced := next((key for key in document if key in SETTINGS), None):
        raise UsageError(f"{source}: `{misplaced}` belongs under [baseline] or [factors].")
    file = convert(document, PlanFile, source)
    if file.stop_chance and file.early_stop:
        raise UsageError(f"{source}: the test of `stop_chance` needs all its blocks, so leave out `early_stop`.")
    try:
        engines = {name: read_engine(name, table, path.parent) for name, table in file.engines.items()}
        workload = Workload(path.parent / Path(file.traffic).expanduser()) if file.traffic else None
        arms = build_arms(_baseline(file, overrides), file.factors, file.design, engines, path.parent, workload)
    except UsageError as error:
        raise UsageError(f"{source}: {_scrub(str(error), ())}") from None
    secrets = tuple(_secrets(text))
    command = shlex.join(["swarm", "experiment", source, *_flags(overrides)])
    lasting = {key: value for key, value in document.items() if key not in _NOT_IN_FINGERPRINT}
    settings = _scrub(json.dumps([lasting, _flags(overrides)], sort_keys=True, default=str), secrets)
    return Plan(path.stem, file, arms, _scrub(text, secrets), command, _fingerprint(settings, arms))


def _find(source: str) -> Path:
    path, shipped = Path(source).expanduser(), shipped_plans()
    if path.exists() and not path.is_dir():
        return path
    if (name := source.removesuffix(".toml")) in shipped:
        return shipped[name]
    if path.is_dir():
        raise UsageError(f"{source} is a folder. Give a plan, and to resume in that folder add --out {source}.")
    if path.suffix or len(path.parts) > 1:
        raise SwarmError(f"{source}: there is no such file. The shipped plans are {', '.join(shipped)}.")
    raise UsageError(f"There is no file or shipped plan named {source}. {suggest(source, shipped)}")


def _read(path: Path, source: str) -> tuple[str, dict[str, Any]]:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{source} is larger than the {_MAX_BYTES >> 20} MB that a plan may be.")
    try:
        text = data.decode("utf-8-sig")
        return text, tomllib.loads(text)
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid TOML: {error}.") from None


def _baseline(file: PlanFile, overrides: Overrides) -> dict[str, Any]:
    if overrides.endpoint is None:
        return file.baseline
    Endpoint(overrides.endpoint)
    if "engine" in file.factors:
        raise UsageError("the engine is a factor of this plan, so --endpoint cannot replace it.")
    return {**file.baseline, "engine": overrides.endpoint, "model": overrides.model or "default"}


def _flags(overrides: Overrides) -> list[str]:
    endpoint = overrides.endpoint and Endpoint(overrides.endpoint)
    given = {"blocks": overrides.blocks, "endpoint": endpoint and str(endpoint), "model": overrides.model}
    return as_flags({name: value or None for name, value in given.items()})


def _secrets(text: str) -> Iterator[str]:
    # Any endpoint also holds OPENAI_API_KEY, which a comment may quote, so there is always one.
    for url in [*re.findall(r"(?i)https?://[^\s\"']+", text), "http://localhost"]:
        with suppress(UsageError):
            yield from Endpoint(url).secrets


def _scrub(text: str, secrets: tuple[str, ...]) -> str:
    return redact_text(_URL_USER.sub("[redacted]@", text), secrets)


def _fingerprint(settings: str, arms: tuple[PlannedArm, ...]) -> str:
    digest = hashlib.sha256(settings.encode())
    for tasks in dict.fromkeys(arm.settings.tasks for arm in arms if arm.settings.tasks):
        with Path(tasks).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
