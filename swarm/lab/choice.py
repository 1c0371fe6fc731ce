"""From what a user says of a model to the family that the lab plays."""

import dataclasses
from functools import lru_cache
from pathlib import Path

import msgspec

from swarm.errors import UsageError
from swarm.formats import FORMATS, Format, FormatRefused, model_files
from swarm.formats.hub import model_path
from swarm.formats.sources import learn_from_model, learn_from_template, load_format
from swarm.lab.dialects import DIALECTS, LabDialect
from swarm.lab.dialects.any_format import OWN_FRAMING, dialect_for, own_template
from swarm.lab.models_template import with_models_template
from swarm.lab.parsers import format_read_by, usual_parsers
from swarm.validation import suggest

DEFAULT_DIALECT = "kimi-k2"
MODEL_SOURCES = ("tokenizer", "format", "chat_template")
"""The settings from which a format can come, where no dialect is named."""
ONLY_VOCABULARY = "The tokenizer has no template that shows how calls are written, so it gives only its vocabulary."
_UNREADABLE = "The scripted model cannot read this template's prompts, so the lab serves its own, in the same format."


class ModelChoice(msgspec.Struct, frozen=True, kw_only=True):
    """The options that say which model the lab stands in for."""

    dialect: str = ""
    """A shipped format. Without one, the format is learned from the template."""
    tokenizer: str | None = None
    format: str | None = None
    chat_template: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None


@lru_cache(maxsize=64)
def choose_dialect(choice: ModelChoice) -> LabDialect:
    """The family with its parsers."""
    dialect = learned_dialect(choice) or shipped_dialect(choice.dialect or DEFAULT_DIALECT)
    assert dialect.format
    usual = usual_parsers(dialect.format)
    tool, reasoning = choice.tool_parser or usual.tool, choice.reasoning_parser or usual.reasoning
    needed = {"--tool-parser": not tool, "--reasoning-parser": dialect.format.thinking and not reasoning}
    if missing := [flag for flag, lacking in needed.items() if lacking]:
        raise UsageError(
            f"The lab does not know which of vLLM's parsers read {dialect.name}. Give {' and '.join(missing)}."
        )
    model_type = dialect.model_type or next((d.model_type for d in DIALECTS.values() if d.tool_parser == tool), None)
    lends = choice.tokenizer and not choice.dialect and not dialect.own_vocabulary
    notes = (*dialect.notes, *[ONLY_VOCABULARY] * bool(lends))
    return dataclasses.replace(
        dialect, tool_parser=tool, reasoning_parser=reasoning, model_type=model_type, notes=notes
    )


@lru_cache(maxsize=64)
def learned_dialect(choice: ModelChoice) -> LabDialect | None:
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
    notes += [_UNREADABLE] * bool(template and not real)
    return dataclasses.replace(real or _with_own_template(format), own_vocabulary=bool(folder), notes=tuple(notes))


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


def shipped_dialect(name: str) -> LabDialect:
    """A shipped format with the lab's own template, and perhaps without parsers."""
    if name not in FORMATS:
        raise UsageError(f"the lab has no dialect `{name}`. {suggest(name, FORMATS)}")
    return DIALECTS.get(name) or _with_own_template(FORMATS[name])


def _with_own_template(format: Format) -> LabDialect:
    if format.thinking and format.thinking.prompt == "closes":
        format = msgspec.structs.replace(format, thinking=msgspec.structs.replace(format.thinking, prompt="opens"))
    switch = "enable_thinking" if format.thinking else ""
    return dialect_for(format, OWN_FRAMING, template=own_template(format), thinking_switch=switch)
