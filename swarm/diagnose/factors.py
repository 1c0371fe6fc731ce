"""What each factor is: whose setting it is, and the way by which it can act."""

from swarm.diagnose import Party as Party

REPLAY = frozenset({"ids", "reasoning", "thinking_keep", "provider", "failed_thinking", "profile", "client"})
SERVING = frozenset({"engine", "server_flags", "concurrency", "agents", "ramp", "stream", "api", "token_ids"})
REMEDY = "fix"
ID_REPAIRS = frozenset({"none", "proxy", "middleware"})
"""The levels of the remedy that differ only in the history that the model sees. Others act on its tokens or reply."""

THROUGH_PROMPT = (REPLAY - {"profile", "client"}) | {"nudge", "prefix_tokens", "history_tokens", REMEDY}
"""These can act only by changing the prompt that the model sees."""
THROUGH_REQUEST = frozenset({"temperature", "top_p", "effort", "max_tokens", "extra_body", "stream", "profile"})
"""These can act without changing the prompt, but not without changing the request."""


def party_of(factor: str) -> Party | None:
    """None for a setting, such as the nudge or the temperature, that sways the model but puts nobody at fault."""
    if factor in REPLAY:
        return Party.CLIENT
    if factor == "model":
        return Party.MODEL
    return Party.SERVING if factor in SERVING else None
