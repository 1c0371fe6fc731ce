"""A family that the lab knows by its `Format` alone."""

import re
from importlib.resources import files
from typing import Any

import msgspec

from swarm.formats import Format
from swarm.formats.patterns import MARKER
from swarm.lab.dialects.base import LabDialect
from swarm.lab.framing import Framing, PromptReader

_TURN, _END = "<|lab_turn|>", "<|lab_end|>"
_CONTROL_TOKEN = re.compile(r"\[.*|.*[|\uff5c].*")

OWN_FRAMING = Framing(
    user_open=re.escape(f"{_TURN}user\n"),
    user_close=re.escape(_END),
    result_open=re.escape(f"{_TURN}tool\n"),
    result_close=re.escape(_END),
    tool_name="(?!)",
    assistant_header=f"{_TURN}assistant",
)


def own_template(format: Format) -> str:
    """The lab's template, writing the model's turns in `format`."""
    source = files(__package__).joinpath("any-format.jinja").read_text(encoding="utf-8")
    return with_variables(source, family=_in_full(format))


def with_variables(template: str, **values: object) -> str:
    """JSON is a Jinja literal too, but for `null`, which is undefined there and so just as false."""
    return "".join(f"{{% set {k} = {msgspec.json.encode(v).decode()} %}}" for k, v in values.items()) + template


def dialect_for(format: Format, framing: Framing, *, turn_markers: str = _TURN + _END, **fields: Any) -> LabDialect:
    """`turn_markers` is a text that shows the template's own control tokens."""
    tags = [tag for tag in format.tags if not format.markers or _CONTROL_TOKEN.fullmatch(tag)]
    found = dict.fromkeys([*format.markers, *tags])
    # DeepSeek builds its tags around one token, and they are not tokens themselves.
    plain = [marker for marker in found if not any(other in marker for other in found if other != marker)]
    special = dict.fromkeys([*format.end_tokens, *filter(_CONTROL_TOKEN.fullmatch, MARKER.findall(turn_markers))])
    return LabDialect.of(
        format,
        framing=framing,
        read_prompt=PromptReader(format, framing).read,
        special_tokens=tuple(token for token in special if token not in plain or token in format.end_tokens),
        plain_tokens=tuple(token for token in plain if token not in format.end_tokens),
        **{"tool_parser": "", "reasoning_parser": ""} | fields,
    )


def _in_full(value: object) -> object:
    """A format's own JSON leaves out the defaults."""
    if isinstance(value, msgspec.Struct):
        return {name: _in_full(member) for name, member in msgspec.structs.asdict(value).items()}
    return list(map(_in_full, value)) if isinstance(value, tuple) else value
