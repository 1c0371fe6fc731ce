"""The worker that stands in for the weights. vLLM's scheduler, detokenizer, parsers and server stay as they are."""

import dataclasses
import itertools
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from transformers import AutoTokenizer
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker import worker_base

from swarm.lab.folder import FOLDER_VARIABLE, LabFolder
from swarm.lab.model import Grammar
from swarm.lab.playback import Play, Player
from swarm.lab.plugin.sampling import Sampling
from swarm.lab.plugin.sampling.play import SampledPlay
from swarm.lab.plugin.step_counter import StepLedger
from swarm.lab.scoring import FLOOR, ScoredReply

Speech: TypeAlias = Play | SampledPlay

_OUTPUT_FIELDS = frozenset(field.name for field in dataclasses.fields(ModelRunnerOutput))


@dataclasses.dataclass
class _Request:
    play: Speech
    unread: int
    """Tokens that the scheduler must still feed in before the model may speak."""
    logprobs: int | None

    def step(self, scheduled: int) -> list[int]:
        self.unread -= scheduled
        if self.unread > 0:
            return []
        tokens = self.play.advance()
        self.unread = len(tokens)
        return tokens


class LabWorker(worker_base.WorkerBase):  # type: ignore[misc]
    def init_device(self) -> None:
        self._requests: dict[str, _Request] = {}
        self._scheduled: dict[str, int] = {}
        self._sampling: Sampling | None = None
        self._ledger = StepLedger()
        self._last_step = 0.0

    def load_model(self, **_options: Any) -> None:
        folder = LabFolder(Path(os.environ[FOLDER_VARIABLE]))
        self._player = Player(folder, AutoTokenizer.from_pretrained(folder.model))
        self._scored: dict[str, ScoredReply] = {}
        if self.model_config.logits_processors:  # one that cannot be built must fail the start, not a request
            self._load_sampler()

    def execute_model(self, scheduler_output: Any) -> Any:
        if self.rank != 0:  # vLLM reads the first rank's output alone
            return None
        self._admit(scheduler_output)
        self._scheduled = scheduler_output.num_scheduled_tokens
        # After None, vLLM calls `sample_tokens` with the step's grammar mask.
        return None if self._due_for_sampler() else self._output()

    def sample_tokens(self, grammar_output: Any) -> Any:
        if self.rank != 0:
            return None
        self._sample(self._due_for_sampler(), grammar_output)
        return self._output()

    def _admit(self, scheduler_output: Any) -> None:
        for request_id in scheduler_output.finished_req_ids:
            self._requests.pop(request_id, None)
            self._finish(request_id)
        for new in scheduler_output.scheduled_new_reqs:
            prompt, sampling = new.prompt_token_ids or [], new.sampling_params
            play = self._start(new.req_id, prompt, sampling)
            self._requests[new.req_id] = _Request(play, len(prompt) - new.num_computed_tokens, sampling.logprobs)

    def _due_for_sampler(self) -> list[SampledPlay]:
        requests = ((self._requests[request_id], count) for request_id, count in self._scheduled.items())
        return [each.play for each, count in requests if isinstance(each.play, SampledPlay) and each.unread <= count]

    def _output(self) -> Any:
        scheduled = self._scheduled
        requests = [self._requests[request_id] for request_id in scheduled]
        tokens = [request.step(count) for request, count in zip(requests, scheduled.values(), strict=True)]
        self._pace([request.play for request in requests])
        fields = {
            "req_ids": list(scheduled),
            "req_id_to_index": {request_id: index for index, request_id in enumerate(scheduled)},
            "sampled_token_ids": tokens,
            "logprobs": _logprobs(requests, tokens),
            "cudagraph_stats": self._ledger.stamp(),
        }
        return ModelRunnerOutput(**{name: value for name, value in fields.items() if name in _OUTPUT_FIELDS})

    def _load_sampler(self) -> Sampling:
        """Most runs need none, and it takes seconds to import."""
        self._sampling = self._sampling or Sampling(self.vllm_config)
        return self._sampling

    # These four are the scripted model's part.

    def _start(self, request_id: str, prompt: list[int], parameters: Any) -> Speech:
        request = (request_id, prompt, parameters.extra_args or {}, _grammar(parameters))
        settings = (parameters.bad_words, parameters.logit_bias, parameters.min_tokens, parameters.allowed_token_ids)
        restricted = any((*settings, self.model_config.logits_processors))
        if not (scored := self._player.start_scored(*request, restricted=restricted)):
            return self._player.start(*request)
        self._scored[request_id], seed = scored
        return SampledPlay(request_id, prompt, parameters, seed if parameters.seed is None else parameters.seed)

    def _finish(self, request_id: str) -> None:
        self._scored.pop(request_id, None)

    def _sample(self, plays: Sequence[SampledPlay], grammar_output: Any) -> None:
        replies = [self._scored[play.id] for play in plays]
        self._load_sampler().extend(plays, _rows_of(replies, self.model_config.get_vocab_size()), grammar_output)
        for reply, play in zip(replies, plays, strict=True):
            reply.accept(play.output[-1])

    def _pace(self, speeches: Sequence[Speech]) -> None:
        script = self._player.script
        if script.lockstep or any(speech.exact for speech in speeches):
            self._ledger.wait_until_read()
        if not all(speech.exact for speech in speeches):
            time.sleep(max(0.0, self._last_step + script.step_ms / 1000 - time.monotonic()))
        self._last_step = time.monotonic()

    # The rest answers vLLM's start-up questions: there is no cache and nothing to compile. Names vary by release.

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {}

    get_kv_cache_layer_configs = get_kv_cache_spec

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def compile_or_warm_up_model(self) -> Any:
        return worker_base.CompilationTimes(0.0, 0.0) if hasattr(worker_base, "CompilationTimes") else 0.0

    def _do_nothing(self, *_args: Any, **_kwargs: Any) -> None:
        return None

    initialize_from_config = initialize_cache = reset_encoder_cache = take_draft_token_ids = _do_nothing


def _rows_of(replies: Sequence[ScoredReply], vocabulary_size: int) -> Any:
    """The script's scores, as the rows that a real model would give."""
    cells = [(row, token, score) for row, reply in enumerate(replies) for token, score in reply.scores().items()]
    rows, tokens, scores = map(torch.tensor, zip(*cells, strict=True))
    return torch.full((len(replies), vocabulary_size), FLOOR).index_put_((rows, tokens), scores)


def _grammar(sampling: Any) -> Grammar | None:
    if (forced := getattr(sampling, "structured_outputs", None)) is None:
        return None
    if forced.structural_tag:
        outer = json.loads(forced.structural_tag).get("format", {})
        answer = outer["elements"][-1] if outer.get("type") == "sequence" else outer
        is_free = answer.get("type") in ("triggered_tags", "any_text", "optional") and not answer.get("at_least_one")
        return "optional_call" if is_free else "forced_call"
    if forced.json is None:
        return "object" if forced.json_object else None
    schema = json.loads(forced.json) if isinstance(forced.json, str) else forced.json
    return "list" if isinstance(schema, dict) and schema.get("type") == "array" else "object"


def _logprobs(requests: list[_Request], tokens: list[list[int]]) -> Any:
    """One row for each new token of the batch, if any request asks for logprobs."""
    widths = [request.logprobs for request in requests if request.logprobs is not None]
    if not widths or not any(tokens):
        return None
    rows = [
        request.play.logprobs(position, max(*widths, 0))
        for request, step in zip(requests, tokens, strict=True)
        for position in range(request.play.position - len(step), request.play.position)
    ]
    table = np.array(rows)
    ids, values = table[..., 0].astype(np.int32), table[..., 1].astype(np.float32)
    ranks = 1 + (values[:, 1:] > values[:, :1]).sum(axis=1)
    return LogprobsLists(ids, values, ranks, list(itertools.accumulate(map(len, tokens), initial=0)))
