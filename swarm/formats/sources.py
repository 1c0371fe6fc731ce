"""Get a format from what a user names: a shipped name, a saved format, a template, or a model."""

import json
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from swarm.errors import UsageError
from swarm.formats import model_files
from swarm.formats.format import MAX_TOKENS, Format, FormatRefused
from swarm.formats.hub import is_model_id, model_path
from swarm.formats.sandbox import learn_in_sandbox
from swarm.formats.shipped import FORMATS
from swarm.validation import convert, suggest
from swarm.wire.documents import parse

_USUAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
_ASSUMED_END = (
    "The template ends a turn with the tokenizer's eos_token, which was taken to be `</s>`. "
    "Give the model's folder, or edit `end_tokens`."
)


def find_format(
    *, format_file: str | None = None, chat_template: str | None = None, tokenizer: str | None = None
) -> Format | None:
    """The format that the first of these gives. None without any, or if the tokenizer has no usable template."""
    if format_file:
        return load_format(format_file)
    if chat_template:
        return learn_from_template(Path(chat_template).expanduser(), model_folder(tokenizer) if tokenizer else None)
    if tokenizer:
        # A tokenizer is given for its vocabulary, which serves without a template.
        with suppress(FormatRefused):
            return learn_from_model(tokenizer)
    return None


def format_from(source: str) -> Format:
    """The format of any source but a server."""
    path = Path(source).expanduser()
    if source in FORMATS:
        return FORMATS[source]
    if path.is_dir() or is_model_id(source) or path.name in ("tokenizer.json", "tiktoken.model"):
        return learn_from_model(source)
    if not path.exists():
        hint = suggest(source, FORMATS) if path.name == source and path.suffix not in (".json", ".jinja") else ""
        raise UsageError(f"`{source}` is no file, folder, URL, Hugging Face id or shipped format. {hint}".strip())
    if path.suffix.lower() == ".json":
        is_saved = model_files.template_in(path) is None and path.name != model_files.CONFIG
    else:
        is_saved = bool(parse(model_files.read_small(path)))
    return load_format(source) if is_saved else learn_from_template(path)


def load_format(source: str) -> Format:
    """A format that `swarm format --json` wrote, perhaps edited since, or a shipped one by its name."""
    file = Path(source).expanduser()
    if source in FORMATS and not file.is_file():
        return FORMATS[source]
    if file.suffix == ".jinja":
        raise UsageError(f"{file} is a template, not a saved format. Give it as --chat-template.")
    document = model_files.json_object_in(model_files.read_small(file), file)
    try:
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UsageError(f"{file} holds half a surrogate pair, which is no character.") from None
    return replace(convert(document, Format, str(file)), origin="given")


def learn_from_template(file: Path, folder: Path | None = None) -> Format:
    """`folder` has the model's special tokens. A template that is one of a model's files finds them itself."""
    if not (template := model_files.template_in(file)):
        raise FormatRefused(f"{file} holds no chat template.")
    if file.name in model_files.TEMPLATE_FILES:
        return _learn(template, file.absolute().parent.name or file.stem, str(file), folder or file.parent)
    return _learn(template, file.stem, str(file), folder)


def learn_from_model(source: str) -> Format:
    """`source` is a model's folder, a file in it, or its id on Hugging Face."""
    folder = model_folder(source)
    if not (template := model_files.template_of(folder)):
        raise FormatRefused(f"{source} has no chat template. Give the template's file, or a running server's URL.")
    return _learn(template, source if is_model_id(source) else folder.resolve().name or "model", source, folder)


def model_folder(source: str) -> Path:
    path = model_path(source, model_files.SMALL_FILES)
    if not path.exists():
        raise UsageError(f"There is no tokenizer at {path}. Give a model's folder, or its id on Hugging Face.")
    return path if path.is_dir() else path.parent


def _learn(template: str, name: str, where: str, folder: Path | None) -> Format:
    own_tokens = model_files.special_tokens_of(folder) if folder else {}
    try:
        format = learn_in_sandbox(template, name, _USUAL_TOKENS | own_tokens)
    except FormatRefused as refusal:
        raise FormatRefused(f"No format was learned from the template of {where}. {refusal}") from None
    if "eos_token" not in own_tokens and format.end_token() == "</s>" and "</s>" not in template:
        format = replace(format, notes=(*format.notes, _ASSUMED_END))
    end_tokens = dict.fromkeys([*format.end_tokens, *(model_files.end_tokens_of(folder) if folder else ())])
    return replace(format, end_tokens=tuple(end_tokens)[:MAX_TOKENS])
