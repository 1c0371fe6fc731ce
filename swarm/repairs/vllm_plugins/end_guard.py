"""Keep a model from ending its turn with thinking alone.

Inside the thinking, the chance of the end token goes to the think close. After the close, the end token is forbidden
until some text or a call exists.

    PYTHONPATH=THIS_FOLDER vllm serve ... --reasoning-parser NAME --logits-processors end_guard:EndGuard

It cannot make a reply endless. It lets go GRACE_TOKENS after the close, and after MOST_CLOSES closes that the model
began and did not finish. It never forbids the end where a grammar or the request leaves no other way.

The markers of the thinking are those of the reasoning parser, or of --reasoning-config. It is tested with vLLM 0.28.0,
which refuses it beside speculative decoding, and with 0.35.0.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import torch
from vllm.tokenizers import cached_tokenizer_from_config

GRACE_TOKENS = 32
MOST_CLOSES = 3
# The markers of the reasoning parsers that do not name their own.
THINKING = {"openai_gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")}
# What Kimi K3 and gpt-oss write around an answer, even an empty one.
FRAMES = ("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|channel|>final<|message|>")
# After an empty response, Kimi K3 commits itself to the end with this token, well before the end token.
EARLY_ENDS = {"<|close|>response<|sep|>": "<|close|>"}
# A model may call without closing its thinking.
CALL = re.compile(r"<[^<>]{0,12}(tool|function).?call|\[TOOL_CALLS]|<\|open\|>tools|to=functions\.")

_PROMPT_TAIL = 24
_WINDOW = 64


class ReplyProgress(NamedTuple):
    """How far a reply has come."""

    phase: Literal["start", "thinking", "closed", "free"]
    text: str = ""
    """The end of what this phase holds, without white space."""
    spent: int = 0
    """Closes begun while thinking, or tokens since the close."""


class Rules:
    """Follows replies token by token, and edits their logits."""

    def __init__(self, tokenizer: Any, think_open: str, think_close: str) -> None:
        self._open, self._close = _squeeze(think_open), _squeeze(think_close)
        self._close_token = tokenizer.encode(think_close.strip(), add_special_tokens=False)[0]
        self._early_ends = {at: tokenizer.encode(end, add_special_tokens=False)[:1] for at, end in EARLY_ENDS.items()}
        self._text_of = cache(lambda token: _squeeze(tokenizer.decode([token])))

    def ends(self, parameters: Any) -> list[int]:
        """The tokens that end this request."""
        return [] if parameters.ignore_eos else sorted(parameters.all_stop_token_ids - {self._close_token})

    def after_prompt(self, prompt: Sequence[int]) -> ReplyProgress:
        tail = "".join(map(self._text_of, prompt[-_PROMPT_TAIL:]))
        _, close, answer = tail.rpartition(self._close)
        if tail.endswith(self._open):
            return ReplyProgress("thinking")
        return ReplyProgress("closed", answer) if close and _is_blank(answer) else ReplyProgress("start")

    def after(self, progress: ReplyProgress, tokens: Iterable[int]) -> ReplyProgress:
        for token in tokens:
            if progress.phase == "free":
                break
            progress = self._step(progress, token)
        return progress

    def _step(self, progress: ReplyProgress, token: int) -> ReplyProgress:
        phase, text, spent = progress.phase, progress.text + self._text_of(token), progress.spent
        if phase == "start":
            if text.startswith(self._open):
                return ReplyProgress("thinking")
            return ReplyProgress("start" if self._open.startswith(text) else "free", text)
        if phase == "closed":
            return ReplyProgress("closed" if spent + 1 < GRACE_TOKENS and _is_blank(text) else "free", text, spent + 1)
        _, close, answer = text.partition(self._close)
        if close:
            return ReplyProgress("closed" if _is_blank(answer) else "free", answer)
        spent += token == self._close_token
        return ReplyProgress("free" if spent > MOST_CLOSES or CALL.search(text) else "thinking", text[-_WINDOW:], spent)

    def edit(self, logits: torch.Tensor, progress: ReplyProgress, ends: list[int]) -> None:
        """Change one row in place. No branch reads a logit, which would wait for the device."""
        if progress.phase == "thinking":
            has_way_on = logits[self._close_token].isfinite()
            merged = logits[[self._close_token, *ends]].logsumexp(0)
            logits[self._close_token] = torch.where(has_way_on, merged, -torch.inf)
        elif progress.phase == "closed":
            ends = ends + next((end for at, end in self._early_ends.items() if progress.text.endswith(at)), [])
            has_way_on = logits.isfinite().sum() > logits[ends].isfinite().sum()
        else:
            return
        logits[ends] = torch.where(has_way_on, -torch.inf, logits[ends])


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _is_blank(answer: str) -> bool:
    """Whether it holds only frames, of which the last may be unfinished."""
    for frame in FRAMES:
        answer = answer.replace(frame, "")
    return any(frame.startswith(answer) for frame in FRAMES)


def _rules_for(vllm_config: Any) -> Rules:
    from vllm.reasoning import ReasoningParserManager

    tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
    name, given = vllm_config.structured_outputs_config.reasoning_parser, vllm_config.reasoning_config
    parser = ReasoningParserManager.get_reasoning_parser(name)(tokenizer) if name else None
    for source in (parser, given):
        markers = [getattr(source, f"reasoning_{side}_str", None) for side in ("start", "end")]
        if all(markers):
            return Rules(tokenizer, *map(str, markers))
    if name in THINKING:
        return Rules(tokenizer, *THINKING[name])
    raise ValueError(
        "end_guard does not know how this model marks its thinking. Give --reasoning-parser, or "
        """--reasoning-config '{"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}'."""
    )


@dataclass
class _Guarded:
    """One request."""

    ends: list[int]
    length: int
    """Where its tokens begin that `progress` does not cover yet."""
    progress: ReplyProgress | None = None


if find_spec("vllm.v1.sample.logits_processor"):
    from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

    class EndGuard(AdapterLogitsProcessor):  # type: ignore[misc]
        """For vLLM 0.28.0, which hands over each request's tokens."""

        def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
            super().__init__(vllm_config, device, is_pin_memory)
            self._rules = _rules_for(vllm_config)

        def is_argmax_invariant(self) -> bool:
            return False

        def new_req_logits_processor(self, params: Any) -> Any:
            rules, reply = self._rules, _Guarded(self._rules.ends(params), 0)

            def guard(prompt: list[int], output: list[int], logits: torch.Tensor) -> torch.Tensor:
                reply.progress = rules.after(reply.progress or rules.after_prompt(prompt), output[reply.length :])
                reply.length = len(output)
                rules.edit(logits, reply.progress, reply.ends)
                return logits

            return guard if reply.ends else None

else:
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

    class EndGuard(LogitsProcessor):  # type: ignore[misc, no-redef]
        """For vLLM 0.35.0, where the tokens stay on the device, and a request has a row for each draft token."""

        def __init__(self, vllm_config: Any, req_states: Any) -> None:
            self._rules, self._states = _rules_for(vllm_config), req_states
            self._replies: dict[int, _Guarded] = {}

        def add_request(self, req_idx: int, sampling_params: Any) -> bool:
            self._replies.pop(req_idx, None)
            if ends := self._rules.ends(sampling_params):
                self._replies[req_idx] = _Guarded(ends, int(self._states.prompt_len.np[req_idx]))
            return bool(ends)

        def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
            if self._replies.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
                return logits
            columns = (ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.pos, ctx.input_ids)
            progress = ReplyProgress("free")
            for row, (slot, draft, position, token) in enumerate(torch.stack([c.long() for c in columns], 1).tolist()):
                reply = self._replies.get(slot)
                if reply is None or position + 1 < reply.length:  # its prompt is still being read
                    continue
                progress = self._rules.after(progress, [token]) if draft else self._commit(slot, position, token)
                self._rules.edit(logits[row], progress, reply.ends)
            return logits

        def _commit(self, slot: int, position: int, token: int) -> ReplyProgress:
            """Follow a reply up to its last accepted token."""
            reply, tokens = self._replies[slot], self._states.all_token_ids.gpu[slot]
            before = reply.progress or self._rules.after_prompt(tokens[: reply.length][-_PROMPT_TAIL:].tolist())
            new = [token] if position == reply.length else tokens[reply.length : position + 1].tolist()
            reply.progress, reply.length = self._rules.after(before, new), position + 1
            if reply.progress.phase == "free":
                del self._replies[slot]
            return reply.progress
