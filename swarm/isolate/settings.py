"""What an isolation may spend, and how it talks to the server."""

import msgspec


class IsolateSettings(msgspec.Struct, frozen=True, kw_only=True):
    budget: int = 200
    """Replays for finding the cause."""
    shrink_budget: int = 300
    """Replays for shrinking. 0 leaves the request whole."""
    cure_budget: int = 300
    """Replays for pairs of changes and for workarounds, where no single change cures."""
    load: int = 11
    """Background streams. 0 never adds load."""
    parallel: int = 1
    """Replays at once."""
    seed: int = 0
    """Of the order of the replays."""
    token_ids: bool = True
    dialect: str | None = None
    format: str | None = None
    chat_template: str | None = None
    tokenizer: str | None = None
    timeout: float = 600.0
