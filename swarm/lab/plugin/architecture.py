"""A model class with no weights."""

from typing import Any

from torch import nn


class ScriptedForCausalLM(nn.Module):  # type: ignore[misc]
    """vLLM reads these signatures to learn that the model generates text, and never builds it.

    Naming a real architecture works too, but vLLM would inspect it in a subprocess, which doubles a cold start.
    """

    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        raise NotImplementedError

    def embed_input_ids(self, input_ids: Any) -> Any:
        raise NotImplementedError

    def forward(self, input_ids: Any, positions: Any) -> Any:
        raise NotImplementedError

    def compute_logits(self, hidden_states: Any) -> Any:
        raise NotImplementedError
