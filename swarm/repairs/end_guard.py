"""The one repair that only the server can make, since it acts on the model's scores."""

from swarm.repairs.base import ServerFile

END_GUARD = ServerFile(
    name="end-guard",
    source="vllm_plugins/end_guard.py",
    summary="Forbids the end of a turn that holds only thinking, for any model that thinks.",
    effect="It forbids the end token until text or a call exists, and turns an end inside thinking into the think "
    "close.\nKeep --reasoning-parser. vLLM 0.28.0 refuses it beside speculative decoding.",
    cures=("eos_after_think", "eos_in_think"),
    arguments=lambda path: ("--logits-processors", f"{path.stem}:EndGuard"),
    is_imported=True,
)
