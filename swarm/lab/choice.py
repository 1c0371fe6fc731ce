"""From what a user says of a model to the family that the lab plays."""

import dataclasses
from functools import lru_cache
from pathlib import Path

import msgspec

from swarm.errors import UsageError
from swarm.formats import Format, FormatRefused, format_named, model_files
from swarm.formats.choice import FormatChoice
from swarm.formats.hub import model_path
from swarm.formats.sources import learn_from_model, learn_from_template, load_format
from swarm.lab.family import Family
from swarm.lab.models_template import with_models_template
from swarm.lab.parsers import ParserNames, format_read_by, usual_parsers
from swarm.lab.templates import IN_MAKERS_SHAPE, with_own_template

DEFAULT_DIALECT = "kimi-k2"
MODEL_SOURCES = ("tokenizer", "format", "chat_template")
"""The settings from which a format can come, where no dialect is named."""
ONLY_VOCABULARY = "The tokenizer has no template that shows how calls are written, so it gives only its vocabulary."
_UNREADABLE = "The scripted model cannot read this template's prompts, so the lab serves its own, in the same format."


class ModelChoice(FormatChoice, frozen=True, kw_only=True):
    """The options that say which model the lab stands in for."""

    tool_parser: str | None = None
    reasoning_parser: str | None = None

    @property
    def parsers(self) -> ParserNames:
        return ParserNames(self.tool_parser or "", self.reasoning_parser or "")


@lru_cache(maxsize=64)
def choose_family(choice: ModelChoice) -> Family:
    """The family with its parsers."""
    family = learned_family(choice) or shipped_family(choice.dialect or DEFAULT_DIALECT)
    family = _with_parsers(family, choice.parsers)
    require_parsers(family.format, ParserNames(family.tool_parser, family.reasoning_parser))
    if choice.tokenizer and not choice.dialect and not family.own_vocabulary:
        return dataclasses.replace(family, notes=(*family.notes, ONLY_VOCABULARY))
    return family


def require_parsers(format: Format, parsers: ParserNames) -> None:
    needed = {"--tool-parser": not parsers.tool, "--reasoning-parser": format.thinking and not parsers.reasoning}
    if missing := " and ".join(flag for flag, lacking in needed.items() if lacking):
        raise UsageError(f"The lab does not know which of vLLM's parsers read {format.name}. Give {missing}.")


@lru_cache(maxsize=64)
def learned_family(choice: ModelChoice) -> Family | None:
    """The family that a format or a template gives, without parsers. None where a shipped one is played as it is."""
    if not (choice.format or choice.chat_template or (choice.tokenizer and not choice.dialect)):
        return None
    folder = _model_folder(choice.tokenizer) if choice.tokenizer else None
    file = Path(choice.chat_template).expanduser() if choice.chat_template else None
    template = model_files.template_in(file) if file else folder and model_files.template_of(folder)
    notes = []
    try:
        format = _format_of(choice, file, folder)
        if not format.calls:
            format, lender = _with_borrowed_calls(format, choice.tool_parser)
            notes.append(f"Its template shows no call, so calls are written as {lender} writes them.")
    except FormatRefused:
        if choice != ModelChoice(tokenizer=choice.tokenizer):
            raise
        return None
    tokens = model_files.special_tokens_of(folder) if folder else {}
    real = with_models_template(format, template, tokens) if template else None
    if template and not real:
        notes.append(_UNREADABLE)
    return dataclasses.replace(real or with_own_template(format), own_vocabulary=bool(folder), notes=tuple(notes))


def _format_of(choice: ModelChoice, template: Path | None, folder: Path | None) -> Format:
    if named := choice.format or choice.dialect:
        return load_format(named)
    return learn_from_template(template, folder) if template else learn_from_model(choice.tokenizer or "")


def _with_borrowed_calls(format: Format, tool_parser: str | None) -> tuple[Format, str]:
    if not (lender := format_read_by(tool_parser)):
        raise FormatRefused(
            f"The format {format.name} does not show how a call is written. "
            "Give the --tool-parser of a shipped family, or a --format that has calls."
        )
    markers = tuple(
        dict.fromkeys([*format.markers, *(each for each in lender.markers if each not in "".join(lender.frames))])
    )
    return msgspec.structs.replace(
        format, calls=lender.calls[:1], preamble=lender.preamble, markers=markers
    ), lender.name


def _model_folder(tokenizer: str) -> Path:
    path = model_path(tokenizer, model_files.SMALL_FILES)
    if not path.exists():
        raise UsageError(f"There is no tokenizer at {path}. Give a model's folder, or its id on Hugging Face.")
    return path if path.is_dir() else path.parent


def shipped_family(name: str) -> Family:
    """A shipped format with the lab's own template, and its usual parsers if there are any."""
    return _with_parsers(IN_MAKERS_SHAPE.get(name) or with_own_template(format_named(name)), ParserNames())


def _with_parsers(family: Family, chosen: ParserNames) -> Family:
    usual = usual_parsers(family.format)
    tool, reasoning = chosen.tool or usual.tool, chosen.reasoning or usual.reasoning
    lender = format_read_by(tool)
    model_type = family.model_type or (IN_MAKERS_SHAPE.get(lender.name, family).model_type if lender else None)
    return dataclasses.replace(family, tool_parser=tool, reasoning_parser=reasoning, model_type=model_type)
