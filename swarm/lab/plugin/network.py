"""A real model under transformers, on the CPU, with a KV cache and prefix reuse.

Reading the weights is most of a step's cost, so all requests share each pass. Their tokens are laid end to end, with no
padding, and an attention function of our own gives each its own cache.
"""

import os
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM

_ATTENTION = "swarm_lab"
_PREFILL_CHUNK = 512
_GROWTH_TOKENS = 256
_USUAL_BATCH = 16
_KEPT_BYTES = 2 * 2**30


class Context:
    """The keys and values of one sequence."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._layers: dict[int, Any] = {}

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self._layers.values())

    def start(self, length: int) -> "Context":
        """A copy of the first `length` tokens."""
        copy = Context()
        copy.tokens = self.tokens[:length]
        copy._layers = {index: layer[:, :, :length].clone() for index, layer in self._layers.items()}
        return copy

    def store(self, layer: int, keys: Any, values: Any) -> Any:
        """Add these after `tokens`, and give the keys and values so far, stacked."""
        new, start = torch.cat([keys, values]), len(self.tokens)
        end = start + new.shape[2]
        held = self._layers.get(layer, new[:, :, :0])
        if held.shape[2] < end:
            held = self._layers[layer] = torch.nn.functional.pad(held, (0, 0, 0, end + _GROWTH_TOKENS - held.shape[2]))
        held[:, :, start:end] = new
        return held[:, :, :end]


class Network:
    def __init__(self, folder: str, dtype: Any) -> None:
        AttentionInterface.register(_ATTENTION, _attend)
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation=_ATTENTION)
        self._prepare_layers()
        self._live: dict[str, Context] = {}
        self._kept: list[Context] = []
        self._require_plain_attention()

    def scores(self, sequences: dict[str, list[int]]) -> Any:
        """A row for the token after each sequence. One that was given before must have grown by a token since."""
        for name, tokens in sequences.items():
            if name not in self._live:
                # One after the other, so that prompts which arrive together share their prefix too.
                self._live[name] = self._prefill(tokens[:-1])
        return self._forward([(self._live[name], tokens[-1:]) for name, tokens in sequences.items()])

    def release(self, name: str) -> None:
        """Keep a finished sequence for later prompts, as long as there is room."""
        if context := self._live.pop(name, None):
            # An agent's earlier steps are contained in its latest.
            self._kept = [old for old in self._kept if old.tokens != context.tokens[: len(old.tokens)]] + [context]
        while sum(context.size for context in self._kept) > _KEPT_BYTES:
            del self._kept[0]

    def _prepare_layers(self) -> None:
        """Lay the weights out once for this CPU's quickest matrix product that keeps their values."""
        layers = [layer for layer in self._model.modules() if type(layer) is torch.nn.Linear]
        if self._model.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            for layer in layers:
                _pack_for_bfloat16(layer)
        elif self._model.dtype.itemsize == 2 and "fbgemm" in torch.backends.quantized.supported_engines:
            for layer in layers:
                _pack_for_float32(layer)
            self._model.float()

    def _prefill(self, tokens: list[int]) -> Context:
        known = [Context(), *self._kept, *self._live.values()]
        shared = [len(os.path.commonprefix([context.tokens, tokens])) for context in known]  # noqa: RUF071
        context = known[shared.index(max(shared))].start(max(shared))
        for start in range(len(context.tokens), len(tokens), _PREFILL_CHUNK):
            self._forward([(context, tokens[start : start + _PREFILL_CHUNK])])
        return context

    def _forward(self, runs: Sequence[tuple[Context, list[int]]]) -> Any:
        """The scores of the last `len(runs)` positions."""
        positions = [len(context.tokens) + offset for context, tokens in runs for offset in range(len(tokens))]
        with torch.no_grad():
            output = self._model(
                input_ids=torch.tensor([[token for _, tokens in runs for token in tokens]]),
                position_ids=torch.tensor([positions]),
                use_cache=False,
                logits_to_keep=len(runs),
                runs=runs,
            )
        for context, tokens in runs:
            context.tokens += tokens
        return output.logits[0]

    def _require_plain_attention(self) -> None:
        """A layer that carries a state of another kind would mix the requests up, and nothing would show it."""
        config = self._model.config
        kinds = {*(getattr(config, "layer_types", None) or ())} - {"full_attention", "sliding_attention"}
        if kinds or not self._model.is_backend_compatible():
            raise ValueError(f"The lab runs only models with plain attention, and {config.model_type} is not one.")
        self._forward([(Context(), [0])])


def _attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    _mask: Any,
    *,
    runs: Sequence[tuple[Context, list[int]]],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Any, None]:
    if options.get("softcap") or options.get("s_aux") is not None or key.shape != value.shape:
        raise ValueError("The lab runs only models with plain attention: no soft cap, sinks or latent keys.")
    sizes = [len(tokens) for _, tokens in runs]
    outputs = []
    for (context, _), queries, *new in zip(runs, *(each.split(sizes, 2) for each in (query, key, value)), strict=True):
        keys, values = context.store(module.layer_idx, *new).split(1)
        length, group = keys.shape[2], query.shape[1] // keys.shape[1]
        visible = None
        if sliding_window or queries.shape[2] > 1:
            distance = torch.arange(len(context.tokens), length).repeat(group)[:, None] - torch.arange(length)
            visible = (distance >= 0) & (distance < (sliding_window or length))
        # Heads that share their keys go in as one head with more queries, which is ten times as fast for one token.
        folded = queries.reshape(1, keys.shape[1], -1, keys.shape[3])
        attended = torch.nn.functional.scaled_dot_product_attention(folded, keys, values, visible, scale=scaling)
        outputs.append(attended.reshape(queries.shape))
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


def _pack_for_bfloat16(layer: Any) -> None:
    weight, bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_BATCH), layer.bias
    layer.forward = lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _pack_for_float32(layer: Any) -> None:
    """Without instructions for bfloat16, torch multiplies row by row. FBGEMM reads 16-bit weights into float32 sums."""
    bias = None if layer.bias is None else layer.bias.detach().float()
    packed = torch.ops.quantized.linear_prepack_fp16(layer.weight.detach().float(), bias)
    layer.weight = torch.nn.Parameter(torch.empty(0))
    layer.forward = lambda inputs: torch.ops.quantized.linear_dynamic_fp16(inputs, packed)
