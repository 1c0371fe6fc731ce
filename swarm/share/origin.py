"""What a bundle says of the server, its errors, the model and its format."""

import re

import msgspec
from msgspec.structs import replace

from swarm.diagnose.refusals import cause_of_error
from swarm.formats import FORMATS, Format
from swarm.formats.detection import detect_format
from swarm.record import RunInfo
from swarm.share.allowed import MARKUP_WORDS, MODEL_FAMILY, MODEL_VARIANT, RECORD_KINDS, VERSION
from swarm.share.words import hidden, words_in
from swarm.wire.reply import ServerError

UNNAMED = "x"

_NAME_WORD = re.compile(r"[^-_.: ]+")
_LONGEST_NAME = 256
_LONGEST_ERROR = 2000


def public_model(name: str) -> str:
    """The parts of a name or a path that name a known family, with `x` for each word of them that is not known."""
    parts = re.split(r"[/\\]|--", name[:_LONGEST_NAME])
    named = [part for part in parts if any(map(MODEL_FAMILY.fullmatch, _NAME_WORD.findall(part)))]
    public = "/".join(_NAME_WORD.sub(_public_word, part) for part in named) or (name and UNNAMED)
    family = detect_format(name)
    return public if family is None or family is detect_format(public) else family.name


def _public_word(word: re.Match[str]) -> str:
    return word[0] if MODEL_FAMILY.fullmatch(word[0]) or MODEL_VARIANT.fullmatch(word[0]) else UNNAMED


def public_version(version: object) -> str | None:
    return found[0] if (found := VERSION.match(str(version))) else None


def public_info(info: RunInfo, format: Format | None) -> RunInfo:
    """No endpoint, no settings and no command line. `format` is the one that was given or recorded."""
    is_shipped = format is not None and FORMATS.get(format.name) == format
    client_version = public_version(info.settings.get("client_version"))
    return RunInfo(
        kind=info.kind if info.kind in RECORD_KINDS else "record",
        created=info.created,
        model=info.model and public_model(info.model),
        server_version=public_version(info.server_version),
        dialect=format.name if format and is_shipped else None,
        format=msgspec.to_builtins(_public_format(format)) if format and not is_shipped else None,
        settings={"client_version": client_version} if client_version else {},
        swarm_version=public_version(info.swarm_version),
    )


def _public_format(format: Format) -> Format:
    """A learned format is named after a model or a file."""
    name = format.name if format.name in FORMATS else UNNAMED
    return replace(format, name=name, model_pattern="", notes=())


def markup_words(format: Format | None) -> frozenset[str]:
    """The words that stay in any text. A format that is not shipped adds those of its own markup."""
    if format is None or FORMATS.get(format.name) == format:
        return MARKUP_WORDS
    calls = [part for form in format.calls for part in msgspec.structs.astuple(form) if isinstance(part, str)]
    markup = " ".join([*format.frames, *format.markers, *format.end_tokens, *format.signature, *calls])
    return MARKUP_WORDS.union(words_in(markup.lower()))


def deciding_words(error: ServerError | None) -> frozenset[str]:
    """The words without which an error would have another cause. They are the server's own, such as `context`."""
    if error is None:
        return frozenset()
    left = replace(error, message=error.message[:_LONGEST_ERROR], labels=error.labels[:_LONGEST_ERROR])
    cause, deciding = cause_of_error(left), set()
    for word in dict.fromkeys(words_in(f"{left.message} {left.labels}")):
        without = replace(left, message=hidden(word, left.message), labels=hidden(word, left.labels))
        if cause_of_error(without) == cause:
            left = without
        else:
            deciding.add(word.lower())
    return frozenset(deciding)
