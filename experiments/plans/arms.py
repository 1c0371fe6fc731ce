"""From a baseline and its factors to the arms of an experiment."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from analysis.design import Arm
from experiments.plans.engines import FIXES, find_engine, with_paths
from experiments.plans.workload import ArmTraffic, Workload
from swarm.agents.settings import RunSettings
from swarm.engines import DEFAULT_VERSION, EngineSpec, GpuEngine, LabEngine, UrlEngine
from swarm.engines.backends import backend_named
from swarm.engines.specs import split_flags
from swarm.errors import UsageError
from swarm.lab.choice import DEFAULT_DIALECT, MODEL_SOURCES
from swarm.lab.script import LabScript
from swarm.lab.weights import SMALL_PROFILE
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.validation import convert, suggest

MAX_ARMS = 128
_DESIGN_KEYS = ("blocks", "blocks_per_group", "design", "alpha", "margin", "early_stop")
_LAB_KEYS = ("weights", "tool_parser", "reasoning_parser", "parser_plugin")
DEFAULT = "default"
"""TOML has no null. This level leaves a setting to its default."""


class _Serving(msgspec.Struct, frozen=True, kw_only=True):
    engine: str = f"vllm=={DEFAULT_VERSION}"
    model: str | None = None
    server_flags: str | tuple[str, ...] = ()
    fix: str = "none"
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    parser_plugin: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.fix not in FIXES:
            raise ValueError(f"There is no fix `{self.fix}`. {suggest(self.fix, FIXES)}")


_SCRIPT_KEYS = tuple("lab_seed" if name == "seed" else name for name in LabScript.__struct_fields__)
SETTINGS = (*RunSettings.__struct_fields__, *_Serving.__struct_fields__, *_SCRIPT_KEYS)
"""Those that a baseline or a factor can name."""


@dataclass(frozen=True)
class PlannedArm:
    """One combination of settings, with all that running it takes."""

    name: str
    levels: dict[str, str]
    settings: RunSettings
    engine: EngineSpec
    server: str
    """Arms with the same value share one start of an engine. The lab's script changes without a restart."""
    fix: str
    traffic: ArmTraffic | None = None

    @property
    def model(self) -> str:
        if isinstance(self.engine, LabEngine):
            return backend_named(self.engine.backend).lab_model(self.engine)
        return self.engine.model or ""

    def described(self) -> Arm:
        return Arm(
            name=self.name,
            levels=self.levels,
            engine=self.server,
            scripted=self.model.startswith(LAB_MODEL_PREFIX),
            model=self.model,
            concurrency=min(self.settings.concurrency or self.settings.agents, self.settings.agents),
        )


def build_arms(
    baseline: dict[str, Any],
    factors: dict[str, Any],
    design: str,
    engines: Mapping[str, EngineSpec],
    folder: Path,
    workload: Workload | None,
) -> tuple[PlannedArm, ...]:
    """The arms, the baseline first. Paths in their settings are relative to `folder`."""
    _check_tables(baseline, factors, engines)
    companions: dict[tuple[str, str], dict[str, Any]] = {}
    levels = {name: _levels(name, _unpacked(name, listed, companions), baseline) for name, listed in factors.items()}
    first = {name: found[0] for name, found in levels.items()}
    arms = []
    for changes in _changes(levels, design):
        name = ", ".join(f"{factor}={label(level)}" for factor, level in changes.items()) or "baseline"
        shown = {factor: label(level) for factor, level in (first | changes).items()}
        along = {key: value for level in shown.items() for key, value in companions.get(level, {}).items()}
        given = {key: value for key, value in (baseline | first | changes | along).items() if value != DEFAULT}
        try:
            arm = _arm(name, shown, given, engines, folder)
            arms.append(dataclasses.replace(arm, traffic=ArmTraffic(workload, given)) if workload else arm)
        except UsageError as error:
            raise UsageError(f"in {f'the arm {name}' if changes else 'the baseline'}, {error}") from None
    scripted = [name for name in factors if name in _SCRIPT_KEYS]
    if scripted and not isinstance(arms[0].engine, LabEngine):
        raise UsageError(f"the factor `{scripted[0]}` scripts the lab's model, but the baseline's engine is no lab.")
    return tuple(arms)


def label(level: Any) -> str:
    """A level as tables show it."""
    if not isinstance(level, str):
        return json.dumps(level, sort_keys=True, default=str, ensure_ascii=False)
    if level.strip().lower().startswith(("http://", "https://")):
        return UrlEngine(url=level).label
    return " ".join(level.split()) or "none"


def _check_tables(baseline: dict[str, Any], factors: dict[str, Any], engines: Mapping[str, EngineSpec]) -> None:
    _check_keys(baseline, "[baseline]")
    _check_keys(factors, "[factors]")
    if engines and "engine" not in baseline | factors:
        raise UsageError(f'no arm uses an engine of this plan. Add engine = "{next(iter(engines))}" to [baseline].')


def _check_keys(table: dict[str, Any], where: str) -> None:
    for key in table:
        if key in (*_DESIGN_KEYS, "description", "traffic", "stop_chance"):
            raise UsageError(f"`{key}` belongs at the top of the plan, above {where} and every other table.")
        if key not in SETTINGS:
            raise UsageError(f"unknown key `{key}` in {where}. {suggest(key, SETTINGS)}")


def _unpacked(factor: str, listed: Any, companions: dict[tuple[str, str], dict[str, Any]]) -> Any:
    """A level may be a table of the factor's value and of settings that go with it. Those move to `companions`."""
    if not isinstance(listed, list):
        return listed
    own = [level[factor] if isinstance(level, dict) and factor in level else level for level in listed]
    for value, level in zip(own, listed, strict=True):
        if value is not level:
            _check_keys(level, f"a level of `{factor}`")
            if list(map(label, own)).count(label(value)) > 1:
                raise UsageError(f"the factor `{factor}` lists `{label(value)}` twice.")
            companions[factor, label(value)] = level
    return own


def _levels(factor: str, listed: Any, baseline: dict[str, Any]) -> list[Any]:
    """The distinct levels of a factor, the baseline's first."""
    if not isinstance(listed, list) or len(listed) > MAX_ARMS:
        raise UsageError(f"the factor `{factor}` must be a list of at most {MAX_ARMS} levels, in square brackets.")
    levels: list[Any] = []
    for level in [baseline[factor], *listed] if factor in baseline else listed:
        if not any(level == known or label(level) == label(known) for known in levels):
            levels.append(level)
    if len(levels) < 2:
        raise UsageError(
            f"the factor `{factor}` needs two different levels. The baseline's is the one in [baseline], "
            f'or else the first in the list, where "{DEFAULT}" stands for the default.'
        )
    return levels


def _changes(levels: dict[str, list[Any]], design: str) -> list[dict[str, Any]]:
    """How each arm differs from the baseline."""
    sizes = [len(found) for found in levels.values()]
    count = math.prod(sizes) if design == "factorial" else 1 + sum(sizes) - len(sizes)
    if count > MAX_ARMS:
        raise UsageError(f"the plan has {count:,} arms, and the limit is {MAX_ARMS}.")
    if design != "factorial":
        return [{}, *({factor: level} for factor, found in levels.items() for level in found[1:])]
    return [
        {factor: levels[factor][index] for factor, index in zip(levels, indexes, strict=True) if index}
        for indexes in itertools.product(*map(range, sizes))
    ]


def _arm(
    name: str, levels: dict[str, str], given: dict[str, Any], engines: Mapping[str, EngineSpec], folder: Path
) -> PlannedArm:
    def part(keys: tuple[str, ...]) -> dict[str, Any]:
        return with_paths({key.removeprefix("lab_"): given[key] for key in keys if key in given}, folder)

    settings = convert(part(RunSettings.__struct_fields__), RunSettings, "a setting is wrong")
    serving = convert(part(_Serving.__struct_fields__), _Serving, "a setting is wrong")
    flags = split_flags(serving.server_flags) if isinstance(serving.server_flags, str) else serving.server_flags
    engine = _served(find_engine(serving.engine, engines, folder), serving, flags)
    fix = FIXES[serving.fix]
    server = [label(serving.engine), *flags, *fix.server_flags, *([f"with {serving.fix}"] if fix.server_file else [])]
    if isinstance(engine, LabEngine):
        script = msgspec.to_builtins(engine.script) | part(_SCRIPT_KEYS)
        if script["literal"] and "behaviour" not in given:
            script["behaviour"] = "literal"
        changes = _model_changes(engine, settings, serving)
        server += [value.removeprefix(f"{folder}/") for value in changes.values() if value]
        played = msgspec.to_builtins(convert(script, LabScript, "the lab's script"))
        engine = convert(msgspec.to_builtins(engine) | changes | {"script": played}, LabEngine, "the lab")
        if engine.weights and "profile" not in given:
            settings = replace(settings, profile=SMALL_PROFILE)
        backend_named(engine.backend).lab_model(engine)  # refuses a model that the lab cannot play
    elif chosen := next((key for key in _LAB_KEYS if getattr(serving, key)), None):
        raise UsageError(
            f"`{chosen}` is for the lab. Give another engine its `model`, and its parsers as server flags."
        )
    elif isinstance(engine, GpuEngine) and serving.model:
        server.append(serving.model)
    return PlannedArm(name, levels, settings, engine, " ".join(server), serving.fix)


def _model_changes(engine: LabEngine, settings: RunSettings, serving: _Serving) -> dict[str, str]:
    """How an arm's lab differs from its engine's in the model that it plays, and in the parsers."""
    given = {name: getattr(settings, name) for name in ("dialect", *MODEL_SOURCES)}
    given |= {name: getattr(serving, name) for name in _LAB_KEYS}
    changes = {name: value for name, value in given.items() if value and value != getattr(engine, name)}
    is_learned = not settings.dialect and engine.dialect == DEFAULT_DIALECT and any(map(changes.get, MODEL_SOURCES))
    return changes | {"dialect": ""} if is_learned else changes


def _served(engine: EngineSpec, serving: _Serving, flags: tuple[str, ...]) -> EngineSpec:
    """The engine with an arm's model, server flags and fix laid over it."""
    fix = FIXES[serving.fix]
    flags += fix.server_flags
    if isinstance(engine, UrlEngine):
        if flags or fix.server_file:
            raise UsageError(
                f"server flags and the {fix.server_file or 'middleware'} need an engine that swarm starts. "
                'For a server at a URL use fix = "proxy", or start a second server and make the engine a factor.'
            )
        return replace(engine, model=serving.model or engine.model)
    if isinstance(engine, LabEngine) and serving.model:
        raise UsageError("the lab has no choice of `model`. Choose its `dialect`, or real `weights`.")
    changes: dict[str, Any] = {"flags": engine.flags + flags, **({"model": serving.model} if serving.model else {})}
    if fix.server_file:
        changes["fixes"] = tuple(dict.fromkeys([*engine.fixes, fix.server_file]))
    kind: type[LabEngine | GpuEngine] = type(engine)
    return convert(msgspec.to_builtins(engine) | changes, kind, "the engine")
