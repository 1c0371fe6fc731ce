"""Keep a model from ending its turn with thinking alone.

Inside the thinking, the chance of the end token goes to the think close. After the close, the end token is forbidden
until some text or a call exists.

    PYTHONPATH=THIS_FOLDER vllm serve ... --reasoning-parser NAME --logits-processors end_guard:EndGuard

It cannot make a reply endless. It lets go GRACE_TOKENS after the close, and after MOST_CLOSES closes that the model
began and did not finish. It never forbids the end where a grammar or the request leaves no other way.

The markers of the thinking are those of the reasoning parser, or of --reasoning-config. It is tested with vLLM 0.28.0,
which refuses it beside speculative decoding, and with 0.35.0 and 0.36.0. On those it reads from the device only when a
request arrives.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import torch
from vllm.tokenizers import cached_tokenizer_from_config

Phase = Literal["start", "thinking", "closed", "free"]

GRACE_TOKENS = 32
MOST_CLOSES = 3
# The markers of the reasoning parsers that do not name their own.
THINKING = {"openai_gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")}
# What Kimi K3 and gpt-oss write around an answer, even an empty one.
FRAMES = ("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|channel|>final<|message|>")
# After an empty response, Kimi K3 commits itself to the end with this token, well before the end token.
EARLY_ENDS = {"<|close|>response<|sep|>": "<|close|>"}
# A model may call without closing its thinking.
CALL = re.compile(r"<[^<>]{0,12}(tool|function).?call|\[TOOL_CALLS]|<\|open\|>tools|to=functions\.|DSML.calls")
# Those openings of a call that take several tokens.
SPLIT_CALLS = ("<tool_call", "[TOOL_CALLS]", "<|open|>tools", "to=functions.", "DSML\uff5ccalls")

_PHASES: tuple[Phase, ...] = ("free", "thinking", "closed", "start")
_FREE, _THINKING, _CLOSED = range(3)
_ORDINARY_WORD = "\0"
_MOST_ENDS = 16
_PROMPT_TAIL = 24
_WINDOW = 64


class ReplyProgress(NamedTuple):
    """How far a reply has come."""

    phase: Phase
    text: str = ""
    """The end of what this phase holds, without white space."""
    spent: int = 0
    """Closes begun while thinking, or tokens since the close."""


class Rules:
    """Follows replies token by token, and edits their logits."""

    def __init__(self, tokenizer: Any, think_open: str, think_close: str) -> None:
        self._open, self._close = _squeeze(think_open), _squeeze(think_close)
        self.close_token = tokenizer.encode(think_close.strip(), add_special_tokens=False)[0]
        self._early_ends = {at: tokenizer.encode(end, add_special_tokens=False)[:1] for at, end in EARLY_ENDS.items()}
        self.text_of = cache(lambda token: _squeeze(tokenizer.decode([token])))

    def ends(self, parameters: Any) -> list[int]:
        """The tokens that end this request."""
        return [] if parameters.ignore_eos else sorted(parameters.all_stop_token_ids - {self.close_token})

    def after_prompt(self, prompt: Sequence[int]) -> ReplyProgress:
        tail = "".join(map(self.text_of, prompt[-_PROMPT_TAIL:]))
        _, close, answer = tail.rpartition(self._close)
        if tail.endswith(self._open):
            return ReplyProgress("thinking")
        return ReplyProgress("closed", answer) if close and _is_blank(answer) else ReplyProgress("start")

    def after(self, progress: ReplyProgress, tokens: Iterable[int]) -> ReplyProgress:
        for token in tokens:
            if progress.phase == "free":
                break
            progress = self.step(progress, self.text_of(token), is_close_token=token == self.close_token)
        return progress

    def step(self, progress: ReplyProgress, token_text: str, *, is_close_token: bool) -> ReplyProgress:
        phase, text, spent = progress.phase, progress.text + token_text, progress.spent
        if phase == "free":
            return progress
        if phase == "start":
            if text.startswith(self._open):
                return ReplyProgress("thinking")
            return ReplyProgress("start" if self._open.startswith(text) else "free", text)
        if phase == "closed":
            return ReplyProgress("closed" if spent + 1 < GRACE_TOKENS and _is_blank(text) else "free", text, spent + 1)
        _, close, answer = text.partition(self._close)
        if close:
            return ReplyProgress("closed" if _is_blank(answer) else "free", answer)
        spent = spent + 1 if is_close_token else spent
        return ReplyProgress("free" if spent > MOST_CLOSES or CALL.search(text) else "thinking", text[-_WINDOW:], spent)

    def early_ends(self, progress: ReplyProgress) -> list[int]:
        return next((end for at, end in self._early_ends.items() if progress.text.endswith(at)), [])

    def edit(self, logits: torch.Tensor, progress: ReplyProgress, ends: list[int]) -> None:
        """Change one row in place. Reading a logit, or indexing by a list, would wait for the device."""
        if progress.phase == "thinking":
            has_way_on = logits[self.close_token].isfinite()
            merged = torch.stack([logits[token] for token in (self.close_token, *ends)]).logsumexp(0)
            logits[self.close_token] = torch.where(has_way_on, merged, -torch.inf)
        elif progress.phase == "closed":
            ends = ends + self.early_ends(progress)
            has_way_on = logits.isfinite().sum() > torch.stack([logits[end] for end in ends]).isfinite().sum()
        else:
            return
        for end in ends:
            logits[end] = torch.where(has_way_on, -torch.inf, logits[end])

    def essence(self, progress: ReplyProgress) -> ReplyProgress:
        """Without its count, and with only as much text as decides what follows. There are few of these."""
        phase, text = progress.phase, progress.text
        if phase == "thinking":
            tails = (text[at:] for at in range(len(text) + 1))
            text = next(
                tail for tail in tails if any(marker.startswith(tail) for marker in (self._close, *SPLIT_CALLS))
            )
        elif phase == "closed" and not (text := _without_frames(text)):
            text = next(filter(progress.text.endswith, EARLY_ENDS), "")
        return ReplyProgress(phase, "" if phase == "free" else text)

    def may_matter(self, text: str) -> bool:
        """Whether a token's text can act otherwise than an ordinary word does."""
        is_a_part = any(text in marker for marker in (self._open, self._close, *FRAMES, *SPLIT_CALLS))
        return is_a_part or bool(re.search(r"[<>\[\]\u25c1\u25b7]", text))


class DeviceRules:
    """The same rules as tables on the device, which follow a whole batch without reading a token back."""

    def __init__(self, rules: Rules, vocabulary_size: int, slots: int, device: torch.device) -> None:
        self._rules = rules
        columns = {_ORDINARY_WORD: 0}
        texts = map(rules.text_of, range(vocabulary_size))
        kinds = [columns.setdefault(text, len(columns)) if rules.may_matter(text) else 0 for text in texts]
        states = [ReplyProgress(phase) for phase in _PHASES]
        self._numbers = {state: number for number, state in enumerate(states)}
        table = []
        for state in states:  # It grows as states are found.
            following = [rules.essence(rules.step(state, text, is_close_token=False)) for text in columns]
            for found in following:
                if self._numbers.setdefault(found, len(states)) == len(states):
                    states.append(found)
            table.append([self._numbers[found] for found in following])
        self._kinds, self._table = torch.tensor(kinds, device=device), torch.tensor(table, device=device)
        self._phases = torch.tensor([_PHASES.index(state.phase) for state in states], device=device)
        self._early_ends = torch.tensor([[*rules.early_ends(state), -1][0] for state in states], device=device)
        self._replies = torch.zeros((slots, 3), dtype=torch.long, device=device)
        """By slot: the state, the count, and the position of the first token that these do not cover."""
        self._ends = torch.full((slots, _MOST_ENDS), -1, device=device)

    def admit(self, slot: int, progress: ReplyProgress, length: int, ends: list[int]) -> None:
        state = self._numbers.get(self._rules.essence(progress), _PHASES.index(progress.phase)) if ends else _FREE
        self._replies[slot] = torch.tensor([state, progress.spent, length])
        self._ends[slot] = torch.tensor([*ends, *[-1] * _MOST_ENDS][:_MOST_ENDS])

    def apply(self, logits: torch.Tensor, ctx: Any, committed: torch.Tensor, drafts: int) -> None:
        """A request has a row for its last accepted token, and one for each of its draft tokens."""
        slots, draft_numbers = ctx.expanded_idx_mapping.long(), ctx.expanded_local_pos.long()
        first_rows = torch.arange(len(slots), device=slots.device) - draft_numbers
        last, (state, spent, length) = ctx.pos.long() - draft_numbers, self._replies[slots].unbind(1)
        for at in (length + offset for offset in range(drafts + 1)):
            tokens = torch.where(at == last, ctx.input_ids[first_rows], committed[slots, torch.minimum(at, last)])
            state, spent = self._step(state, spent, tokens, at <= last)
        self._replies[slots] = torch.stack([state, spent, torch.maximum(length, last + 1)], 1)
        for number in range(1, drafts + 1):
            tokens = ctx.input_ids[first_rows + draft_numbers.clamp(max=number)]
            state, spent = self._step(state, spent, tokens, number <= draft_numbers)
        self._edit(logits, state, torch.cat([self._ends[slots], self._early_ends[state, None]], 1))

    def _step(
        self, state: torch.Tensor, spent: torch.Tensor, tokens: torch.Tensor, is_there: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        following = self._table[state, self._kinds[tokens.long().clamp(0, len(self._kinds) - 1)]]
        phase = self._phases[following]
        counts = (phase == _CLOSED) | (tokens == self._rules.close_token)
        count = torch.where(phase == self._phases[state], spent + counts, 0)
        lets_go = torch.where(phase == _CLOSED, count >= GRACE_TOKENS, count > MOST_CLOSES)
        return torch.where(is_there, following.masked_fill(lets_go, _FREE), state), torch.where(is_there, count, spent)

    def _edit(self, logits: torch.Tensor, state: torch.Tensor, ends: torch.Tensor) -> None:
        is_end, phase, close = ends >= 0, self._phases[state], logits[:, self._rules.close_token]
        ends = torch.where(is_end, ends, ends[:, :1].clamp(min=0))
        chances = logits.gather(1, ends)
        own_chances = chances.masked_fill(~is_end, -torch.inf)
        merges = (phase == _THINKING) & close.isfinite()
        has_way_on = logits.isfinite().sum(1) > own_chances.isfinite().sum(1)
        merged = torch.where(merges, torch.logaddexp(close, own_chances.logsumexp(1)), close)
        logits.scatter_(1, ends, chances.masked_fill((merges | ((phase == _CLOSED) & has_way_on))[:, None], -torch.inf))
        logits[:, self._rules.close_token] = merged


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _is_blank(answer: str) -> bool:
    """Whether it holds only frames, of which the last may be unfinished."""
    return any(frame.startswith(_without_frames(answer)) for frame in FRAMES)


def _without_frames(answer: str) -> str:
    for frame in FRAMES:
        answer = answer.replace(frame, "")
    return answer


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
        """For vLLM 0.35.0 and later, where the tokens stay on the device."""

        def __init__(self, vllm_config: Any, req_states: Any) -> None:
            self._rules, self._states = _rules_for(vllm_config), req_states
            self._drafts = vllm_config.num_speculative_tokens
            self._tables = DeviceRules(self._rules, req_states.vocab_size, req_states.max_num_reqs, req_states.device)
            self._arrivals: dict[int, list[int]] = {}

        def add_request(self, req_idx: int, sampling_params: Any) -> bool:
            self._arrivals[req_idx] = self._rules.ends(sampling_params)
            return bool(self._arrivals[req_idx])

        def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
            committed = self._states.all_token_ids.gpu
            while self._arrivals:
                slot, ends = self._arrivals.popitem()
                # A request that was preempted comes back with the output that it had.
                prompt, length = int(self._states.prompt_len.np[slot]), int(self._states.prefill_len.np[slot])
                tokens = committed[slot, max(0, prompt - _PROMPT_TAIL) : length].tolist()
                split = min(prompt, _PROMPT_TAIL)
                progress = self._rules.after(self._rules.after_prompt(tokens[:split]), tokens[split:])
                self._tables.admit(slot, progress, length, ends)
            self._tables.apply(logits, ctx, committed, self._drafts)
            return logits
