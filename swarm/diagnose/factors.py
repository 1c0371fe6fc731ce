"""Whose setting each factor is, the way by which it can act, and who is to blame when changing it cures."""

from collections.abc import Iterable

from swarm.diagnose.vocabulary import CAUSES, Cause, Culprit, Party

REPLAY = frozenset({"ids", "reasoning", "thinking_keep", "provider", "failed_thinking", "profile", "client"})
SERVING = frozenset({"engine", "server_flags", "concurrency", "agents", "ramp", "stream", "api", "token_ids", "stop"})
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


def blame(cause: Cause, cured_by: Iterable[str] = (), *, prompt_cleared: bool = False) -> Party:
    """Who is at fault, given what the replies prove and the factors whose change was shown to cure them.

    `prompt_cleared` says that nothing in the prompt is left which might have led the model.
    """
    culprit = CAUSES[cause].culprit
    if culprit.is_serving:
        # A server that loses good output is at fault, whichever change hides that.
        return Party.SERVING
    parties = [party for factor in cured_by if (party := party_of(factor))]
    if culprit is Culprit.TEMPLATE or (culprit is Culprit.HISTORY and Party.CLIENT in parties):
        return Party.CLIENT
    # A server flag can hide a bad id, but only the history or the model can be its source.
    if parties and culprit is not Culprit.HISTORY:
        return parties[0]
    return Party.MODEL if culprit.is_model and prompt_cleared else Party.NOT_ISOLATED
