"""The formats that come with the product: one file each in `families/`."""

from pathlib import Path

import msgspec

from swarm.errors import UsageError
from swarm.formats.format import Format
from swarm.validation import suggest

FORMATS: dict[str, Format] = {
    file.stem: msgspec.json.decode(file.read_bytes(), type=Format)
    for file in sorted(Path(__file__).with_name("families").glob("*.json"), key=lambda file: file.stem)
}


def format_named(name: str) -> Format:
    """Look up the family that a user asked for."""
    if name not in FORMATS:
        raise UsageError(f"There is no dialect `{name}`. {suggest(name, FORMATS)}")
    return FORMATS[name]


def family_of(format: Format) -> Format | None:
    """The shipped family whose own markers frame the calls of a format, which may be learned or given."""
    patterns = " ".join(form.section + form.call for form in format.calls)
    return next((known for known in FORMATS.values() if any(tag in patterns for tag in known.signature)), None)
