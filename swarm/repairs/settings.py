"""What the proxy does to the traffic."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from swarm.formats import Format, format_named

ServerReasoningField = Literal["reasoning", "reasoning_content"]
Keep = Literal["failures", "all", "none"]


class ProxySettings(msgspec.Struct, frozen=True, kw_only=True):
    """The first three repairs apply to Kimi K2, and the terminator to Kimi K3. Other models are left alone."""

    ids: bool = True
    """Renumber the history's tool-call ids to `functions.NAME:N`."""
    failed_thinking: bool = True
    """Drop replayed turns that hold nothing but thinking."""
    reasoning: bool = True
    """Copy earlier reasoning to `reasoning_field` where only the other field has it."""
    reasoning_field: ServerReasoningField = "reasoning"
    """The field that the server reads. Every tested vLLM reads `reasoning`."""
    terminator: bool = True
    """End streamed content at the end-of-message marker."""
    unary: bool = False
    """Ask upstream for a whole reply, and stream that to the client."""
    rescue: bool = False
    """Deliver calls that the raw tokens show were swallowed."""
    prevent: bool = False
    """Forbid an end right after the thinking."""
    strict: bool = False
    """Mark one tool as strict."""
    recover: bool = False
    """Get an answer for a reply that ends with thinking alone."""
    recover_tries: int = 3
    continues: bool = True
    """A try goes on from the thinking where the engine allows. Otherwise it sends the request again."""
    other_repairs: dict[str, bool] = {}
    """Switches for the repairs that have no field here, by name."""
    token_ids: bool = True
    """Ask upstream for raw tokens while recording."""
    token_ids_unrecorded: bool = False
    """Ask for them without a recording too. They add fields to each reply, so this is not the default."""
    replays: int = 3
    """While asking for raw tokens: the most replays to get the tokens of a failure on an API that gives none."""
    dialect: str | None = None
    """The model's family. None takes it from the model's name in each request."""
    format: Format | None = None
    """The model's format, in place of a dialect."""
    replace_key: bool = False
    """Send the endpoint's key even when the client sends one of its own."""
    max_body_bytes: int = 64 * 2**20
    """A larger request is refused."""
    keep_alive_seconds: float = 15.0
    """How long a client that waits for a `unary` reply goes without a byte."""
    keep: Keep = "all"
    """The attempts whose requests and replies are recorded. Of the others, only the verdict is."""
    sample: float = 0.01
    """The share of healthy attempts that is kept beside the failures."""
    max_disk_bytes: int | None = None
    """The oldest records are deleted to keep the folder within this size."""

    def asks_for_tokens(self, *, recording: bool) -> bool:
        return self.token_ids and (recording or self.token_ids_unrecorded)

    @property
    def chosen_dialect(self) -> Format | None:
        return self.format if self.format else format_named(self.dialect) if self.dialect else None


NO_REPAIRS = ProxySettings(ids=False, failed_thinking=False, reasoning=False, terminator=False)


def with_repairs(settings: ProxySettings, switches: Mapping[str, bool]) -> ProxySettings:
    """The settings with repairs turned on or off by name."""
    own = {name: on for name, on in switches.items() if name in ProxySettings.__struct_fields__}
    others = settings.other_repairs | {name: on for name, on in switches.items() if name not in own}
    return msgspec.structs.replace(settings, other_repairs=others, **own)
