"""What the proxy does to the traffic."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from swarm.formats import Format, format_named

ServerReasoningField = Literal["reasoning", "reasoning_content"]
Keep = Literal["failures", "all", "none"]


class ProxySettings(msgspec.Struct, frozen=True, kw_only=True):
    """Each repair has a switch under its own name. The defaults cure all that can be cured without harm."""

    ids: bool = True
    """Renumber the history's tool-call ids to `functions.NAME:N`."""
    failed_thinking: bool = True
    """Drop replayed turns that hold nothing but thinking."""
    reasoning: bool = True
    """Copy earlier reasoning to `reasoning_field` where only the other field has it."""
    reasoning_field: ServerReasoningField = "reasoning"
    """The field that the server reads. Every tested vLLM reads `reasoning`."""
    history: bool = True
    """Mend a history that the server refuses, and remember what its model needs."""
    terminator: bool = True
    """Remove Kimi K3's end-of-message marker from the end of streamed text."""
    think_tags: bool = True
    """Deliver thinking that came in the text as reasoning."""
    rescue: bool = True
    """Deliver calls and answers that the raw tokens show were lost."""
    text_calls: bool = True
    """Deliver a call that came as text or as reasoning."""
    arguments: bool = True
    """Mend a call's name and arguments, where one reading is possible."""
    shape: bool = True
    """Give calls their ids, indexes and types, and the reply its finish reason."""
    continues: bool = True
    """With `recover`: go on from the thinking first, where the engine allows."""
    recover: bool = True
    """Ask again after a bad reply that nothing else cures."""
    recover_tries: int = 3
    unary: bool = False
    """Ask upstream for a whole reply, and stream that to the client."""
    prevent: bool = False
    """Forbid an end right after the thinking."""
    strict: bool = False
    """Mark one tool as strict."""
    other_repairs: dict[str, bool] = {}
    """Switches for the repairs that have no field here, by name."""
    token_ids: bool = True
    """Ask upstream for raw tokens while recording, and where `rescue` can use them."""
    token_ids_unrecorded: bool = False
    """Ask for them on every request, even without a recording."""
    replays: int = 0
    """While asking for raw tokens: the most replays to get the tokens of a failure on an API that gives none."""
    dialect: str | None = None
    """The model's family. None takes it from the model's name in each request."""
    format: Format | None = None
    """The model's format, in place of a dialect."""
    replace_key: bool = False
    """Send the endpoint's key even when the client sends one of its own."""
    max_body_bytes: int = 64 * 2**20
    """A larger request is refused."""
    hold_seconds: float = 8.0
    """The longest that a part of a stream is held back."""
    keep_alive_seconds: float = 10.0
    """How long a streaming client goes without a byte while the proxy waits for a further try or a `unary` reply."""
    keep: Keep = "all"
    """The attempts whose requests and replies are recorded. Of the others, only the verdict is."""
    sample: float = 0.01
    """The share of healthy attempts that is kept beside the failures."""
    max_disk_bytes: int | None = None
    """The oldest records are deleted to keep the folder within this size."""

    def asks_for_tokens(self, *, recording: bool) -> bool:
        return self.token_ids and (recording or self.token_ids_unrecorded)

    @property
    def chosen_format(self) -> Format | None:
        return self.format or (format_named(self.dialect) if self.dialect else None)


NO_REPAIRS = ProxySettings(
    ids=False,
    failed_thinking=False,
    reasoning=False,
    history=False,
    terminator=False,
    think_tags=False,
    rescue=False,
    text_calls=False,
    arguments=False,
    shape=False,
    recover=False,
)


def with_repairs(settings: ProxySettings, switches: Mapping[str, bool]) -> ProxySettings:
    """The settings with repairs turned on or off by name."""
    own = {name: on for name, on in switches.items() if name in ProxySettings.__struct_fields__}
    others = settings.other_repairs | {name: on for name, on in switches.items() if name not in own}
    return msgspec.structs.replace(settings, other_repairs=others, **own)
