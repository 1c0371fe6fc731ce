"""The sampler of vLLM's first model runner, which 0.19.1, 0.21.0 and 0.28.0 have."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from vllm.v1.sample.logits_processor import build_logitsprocs
from vllm.v1.sample.sampler import Sampler
from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch

from swarm.lab.plugin.sampling.play import SampledPlay

_CPU = torch.device("cpu")


class FirstRunnerSampler:
    def __init__(self, vllm_config: Any) -> None:
        model = vllm_config.model_config
        custom = model.logits_processors or ()
        arguments = {
            "max_num_reqs": vllm_config.scheduler_config.max_num_seqs,
            "max_model_len": model.max_model_len,
            "max_num_batched_tokens": 1,
            "device": _CPU,
            "pin_memory": False,
            "vocab_size": model.get_vocab_size(),
            # The batch insists on a table of cache blocks, which stays empty.
            "block_sizes": [16],
            "kernel_block_sizes": [16],
            "max_num_blocks_per_req": [1],
            "logitsprocs": build_logitsprocs(vllm_config, _CPU, False, False, custom),
            "logitsprocs_need_output_token_ids": bool(custom),
            "reasoning_config": getattr(vllm_config, "reasoning_config", None),
        }
        known = inspect.signature(InputBatch).parameters
        self._batch = InputBatch(**{name: value for name, value in arguments.items() if name in known})
        self._sampler = Sampler()

    def sample(self, plays: Sequence[SampledPlay], logits: Any) -> list[int]:
        batch, rows = self._batch, {play.id: row for row, play in enumerate(plays)}
        for request_id in batch.req_id_to_index.keys() - rows.keys():
            batch.remove_request(request_id)
        for play in plays:
            if play.id not in batch.req_id_to_index:
                batch.add_request(_state(play))
        batch.condense()
        batch.refresh_metadata()
        # vLLM's own logprobs would need a C++ compiler.
        metadata = dataclasses.replace(batch.sampling_metadata, max_num_logprobs=None)
        sampled = self._sampler(logits[[rows[request_id] for request_id in batch.req_ids]], metadata)
        tokens = sampled.sampled_token_ids.flatten().tolist()
        return [tokens[batch.req_id_to_index[request_id]] for request_id in rows]


def _state(play: SampledPlay) -> Any:
    return CachedRequestState(
        req_id=play.id,
        prompt_token_ids=play.prompt,
        mm_features=[],
        sampling_params=play.parameters,
        generator=torch.Generator().manual_seed(play.seed),
        block_ids=([],),
        num_computed_tokens=len(play.prompt),
        output_token_ids=play.output,
    )
