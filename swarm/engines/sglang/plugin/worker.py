"""The forward pass that stands in for the weights. SGLang's scheduler, and all that follows it, stay as they are."""

import functools
import json
import os
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.utils import GenerationBatchResult

from swarm.lab.folder import FOLDER_VARIABLE, LabFolder
from swarm.lab.model import Grammar
from swarm.lab.playback import Play, Player

from .lockstep import keep_apart


@dataclass
class _Turn:
    play: Play
    owed: list[int] = field(default_factory=list)
    """Tokens of the current step that the scheduler has not taken yet."""
    taken: list[int] = field(default_factory=list)
    """Those of the last forward pass."""

    def take(self, *, single: bool) -> None:
        step = self.owed or self.play.advance()
        self.taken, self.owed = (step[:1], step[1:]) if single else (step, [])


_turns: "weakref.WeakKeyDictionary[Any, _Turn]" = weakref.WeakKeyDictionary()


class _ScriptedForward:
    def __init__(self, tokenizer: Any) -> None:
        self._player = Player(LabFolder(Path(os.environ[FOLDER_VARIABLE])), tokenizer)
        self._last_step = 0.0

    def __call__(self, batch: Any) -> Any:
        turns = [self._turn(request) for request in batch.reqs]
        # SGLang takes one token from a prefill, and one logprob from any pass.
        prefill = not batch.forward_mode.is_decode()
        for request, turn in zip(batch.reqs, turns, strict=True):
            turn.take(single=prefill or request.return_logprob)
        if not all(turn.play.exact for turn in turns):
            time.sleep(max(0.0, self._last_step + self._player.script.step_ms / 1000 - time.monotonic()))
        self._last_step = time.monotonic()
        return GenerationBatchResult(
            logits_output=_logprobs(batch, turns),
            next_token_ids=torch.tensor([turn.taken[-1] for turn in turns]),
            can_run_cuda_graph=False,
        )

    def _turn(self, request: Any) -> _Turn:
        if request not in _turns:
            sampling, prompt = request.sampling_params, list(request.origin_input_ids)
            play = self._player.start(request.rid, prompt, sampling.custom_params or {}, _grammar(sampling))
            if request.stream and (play.exact or self._player.script.lockstep):
                keep_apart(request.rid)
            _turns[request] = _Turn(play)
        return _turns[request]


@functools.cache
def _model_of(worker: Any) -> _ScriptedForward:
    return _ScriptedForward(worker.tokenizer)


def forward(worker: Any, batch: Any, *_args: Any, **_options: Any) -> Any:
    return _model_of(worker)(batch)


def whole_steps(processor: Any, result: Any, batch: Any) -> Any:
    """Give each request all the tokens of its pass, as speculative decoding does. SGLang's grammar checks them."""
    if result.output_ids is None:
        rows = [(request, _turns[request].taken) for request in batch.reqs]
        checked = [processor._accept_grammar_tokens(r, tokens) if r.grammar else (tokens, False) for r, tokens in rows]
        result.output_ids, result.grammar_rejected_rows = map(list, zip(*checked, strict=True))
    return result.output_ids


def without_unfinished_steps(send: Callable[..., None], streamer: Any, reqs: list[Any], *args: Any, **kw: Any) -> None:
    """Hold a request's output until its step is whole, so that the step arrives as one delta."""
    send(streamer, [r for r in reqs if r.finished() or not (r in _turns and _turns[r].owed)], *args, **kw)


def _grammar(sampling: Any) -> Grammar | None:
    if sampling.json_schema:
        return "list" if json.loads(sampling.json_schema).get("type") == "array" else "object"
    return "forced_call" if sampling.structural_tag else None


def _logprobs(batch: Any, turns: list[_Turn]) -> Any:
    output = LogitsProcessorOutput(next_token_logits=None)
    if batch.return_logprob:
        rows = [
            turn.play.logprobs(turn.play.position - len(turn.owed) - 1, width)
            for turn, width in zip(turns, batch.top_logprobs_nums, strict=True)
        ]
        output.next_token_logprobs = torch.tensor([row[0][1] for row in rows])
        output.next_token_top_logprobs_idx = [torch.tensor([token for token, _ in row[1:]]) for row in rows]
        output.next_token_top_logprobs_val = [torch.tensor([value for _, value in row[1:]]) for row in rows]
    return output
