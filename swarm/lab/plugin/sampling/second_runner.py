"""The sampler that vLLM 0.35.0 has for a CPU, with the custom logits processors that it runs on a GPU.

Two of its steps are C++ kernels, which the wheel lacks. They are done here: the random draw, and the step that applies
`allowed_token_ids`, `logit_bias` and `min_tokens`.
"""

import random
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from vllm.v1.worker.cpu.logits_processors import CPULogitBiasState
from vllm.v1.worker.cpu.sampler import CPUSampler
from vllm.v1.worker.cpu.states import CPURequestState
from vllm.v1.worker.gpu.sample.logits_processor import build_custom_logits_processors

from swarm.lab.plugin.sampling.play import SampledPlay

_CPU = torch.device("cpu")


class SecondRunnerSampler:
    def __init__(self, vllm_config: Any) -> None:
        model, most = vllm_config.model_config, vllm_config.scheduler_config.max_num_seqs
        self._states = CPURequestState(most, model.max_model_len, 1, model.get_vocab_size(), _CPU)
        self._sampler = CPUSampler(vllm_config, most, model.get_vocab_size(), _CPU, self._states)
        custom = build_custom_logits_processors(
            vllm_config, _as_on_gpu(self._states), False, model.logits_processors or ()
        )
        built_in = [each for each in self._sampler.logits_processors if not isinstance(each, CPULogitBiasState)]
        self._sampler.logits_processors = [*built_in, *custom]
        self._custom = custom
        self._generators: dict[str, random.Random] = {}

    def sample(self, plays: Sequence[SampledPlay], logits: Any) -> list[int]:
        states = self._states
        self._keep_only(plays)
        for row, play in zip(logits, plays, strict=True):
            _bias(row, play)
        slots = torch.tensor([states.req_id_to_index[play.id] for play in plays])
        lengths = states.total_len[slots].long()
        logits = self._sampler.apply_sampling_params(
            logits,
            expanded_idx_mapping=slots,
            idx_mapping=slots,
            idx_mapping_np=slots.numpy(),
            pos=lengths - 1,
            input_ids=states.all_token_ids[slots, lengths - 1],
            expanded_local_pos=torch.zeros_like(slots),
            seq_lens_upper_bound_np=lengths.numpy(),
        )
        luck = torch.tensor([[self._generators[play.id].random()] for play in plays], dtype=torch.float64)
        reach = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
        drawn = torch.searchsorted(reach, luck * reach[:, -1:]).flatten().clamp(max=logits.shape[1] - 1)
        tokens = torch.where(self._sampler.sampling_states.temperature[slots] == 0, logits.argmax(-1), drawn)
        states.all_token_ids[slots, lengths] = tokens.int()
        states.total_len[slots] += 1
        return list(tokens.tolist())

    def _keep_only(self, plays: Sequence[SampledPlay]) -> None:
        states = self._states
        for request_id in self._generators.keys() - {play.id for play in plays}:
            states.remove_request(request_id)
            del self._generators[request_id]
        for new in (play for play in plays if play.id not in self._generators):
            tokens = new.prompt + new.output
            states.add_request(new.id, len(new.prompt), tokens, len(tokens), new.parameters.max_tokens)
            self._sampler.add_request(states.req_id_to_index[new.id], new.parameters)
            self._generators[new.id] = random.Random(new.seed)
            for processor in self._custom:
                processor.apply_staged_writes()


def _as_on_gpu(states: Any) -> Any:
    """A custom processor expects each tensor inside a buffer that has a side on the device and one on the host."""
    buffers = {
        name: SimpleNamespace(gpu=(tensor := getattr(states, name)), cpu=tensor, np=tensor.numpy())
        for name in ("all_token_ids", "prompt_len", "prefill_len", "total_len")
    }
    return SimpleNamespace(**vars(states) | buffers)


def _bias(logits: Any, play: SampledPlay) -> None:
    parameters = play.parameters
    if allowed := parameters.allowed_token_ids:
        logits.copy_(torch.full_like(logits, -torch.inf).index_copy(0, torch.tensor(allowed), logits[allowed]))
    for token, bias in (parameters.logit_bias or {}).items():
        logits[token] += bias
    if len(play.output) < parameters.min_tokens:
        logits[list(parameters.all_stop_token_ids)] = -torch.inf
