"""The formats that come with the product: one file each in `families/`."""

from pathlib import Path

import msgspec

from swarm.errors import UsageError
from swarm.formats.format import Format
from swarm.validation import suggest
from swarm.wire.documents import Json, parse

_FOLDER = Path(__file__).with_name("families")


def _fields_of(name: str) -> Json:
    """A file that is `like` another gives only what differs."""
    fields = parse((_FOLDER / f"{name}.json").read_bytes())
    return (_fields_of(fields.pop("like")) if "like" in fields else {}) | fields


FORMATS = {
    name: msgspec.convert(_fields_of(name), Format) for name in sorted(file.stem for file in _FOLDER.glob("*.json"))
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"There is no dialect `{name}`. {suggest(name, FORMATS)}")
    return FORMATS[name]


def family_of(format: Format) -> Format | None:
    """The shipped family whose own markers frame the calls of a format, which may be learned or given."""
    patterns = " ".join(form.section + form.call for form in format.calls)
    return next((known for known in FORMATS.values() if any(tag in patterns for tag in known.signature)), None)
