"""Runs in the engine's environment: give the end guard each shipped format, one character a token."""

import importlib
import random
from types import SimpleNamespace

import torch

from swarm.formats import FORMATS, RawCall, write_answer

guard = importlib.import_module("end_guard")
END = 0


class Characters:
    def encode(self, text, add_special_tokens):
        return list(map(ord, text))

    def decode(self, tokens):
        return "".join(map(chr, tokens))


def may_end(rules, prompt, output, logits=None):
    logits = torch.zeros(2**16) if logits is None else logits
    rules.edit(logits, rules.after(rules.after_prompt(list(map(ord, prompt))), map(ord, output)), [END])
    return bool(logits[END].isfinite())


def rows_of(tokens, last, drafts, device="cpu"):
    numbers = torch.arange(drafts + 1, device=device)
    ids = torch.tensor(tokens[last : last + drafts + 1], device=device)
    return SimpleNamespace(
        expanded_idx_mapping=numbers * 0, expanded_local_pos=numbers, pos=last + numbers, input_ids=ids
    )


def check_tables(rules, thinking, name, drafts=2):
    """On random replies, with drafts, the tables edit as the rules do. The meta device allows no reading back."""
    rng, tables = random.Random(0), guard.DeviceRules(rules, 128, 1, "cpu")
    pieces = [thinking.open, thinking.close, thinking.close[:3], *guard.FRAMES, *guard.SPLIT_CALLS, "Hm.", " \n"]
    for _ in range(6):
        prompt = list(map(ord, "Hi" + rng.choice(["", thinking.open])))
        tokens = prompt + list(map(ord, "".join(rng.choices(pieces, k=5)) + "..."))
        tables.admit(0, rules.after_prompt(prompt), len(prompt), [END])
        last = len(prompt) - 1
        while last + drafts < len(tokens):
            logits = torch.randn(drafts + 1, 128)
            expected = logits.clone()
            for number, row in enumerate(expected):
                rules.edit(row, rules.after(rules.after_prompt(prompt), tokens[len(prompt) : last + number + 1]), [END])
            tables.apply(logits, rows_of(tokens, last, drafts), torch.tensor([tokens]), drafts)
            assert torch.allclose(logits, expected, atol=1e-5), (name, "".join(map(chr, tokens[: last + 1])))
            last += rng.randint(1, drafts + 1)
    unreadable, committed = guard.DeviceRules(rules, 128, 1, "meta"), torch.tensor([tokens], device="meta")
    unreadable.apply(torch.zeros(drafts + 1, 128, device="meta"), rows_of(tokens, 0, drafts, "meta"), committed, drafts)
    for phase in ("thinking", "closed"):
        rules.edit(torch.zeros(128, device="meta"), guard.ReplyProgress(phase), [END])


# A character is a far smaller token than a real one.
guard.GRACE_TOKENS, guard.MOST_CLOSES, guard._PROMPT_TAIL = 80, 9, 99
for name, format in FORMATS.items():
    if not (thinking := format.thinking):
        continue
    rules = guard.Rules(Characters(), thinking.open, thinking.close)
    call = write_answer(format, "", [RawCall(name="Read", arguments='{"path": "a"}')])
    nothing = format.text.open + format.text.close
    for prompt, begun in [("Hi" + thinking.open, "Hm."), ("Hi", thinking.open + "Hm.")]:
        closed = begun + thinking.close
        assert not may_end(rules, prompt, begun), name
        assert not may_end(rules, prompt, closed + " \n" + nothing), name
        assert not may_end(rules, prompt + closed, ""), name
        assert may_end(rules, prompt, closed + write_answer(format, "Y", [])), name
        assert may_end(rules, prompt, closed + call), name
        assert may_end(rules, prompt, closed + "\n" * guard.GRACE_TOKENS), name
        assert may_end(rules, prompt, begun + call), f"{name}: a call without a close"
        assert may_end(rules, prompt, begun + (thinking.close.strip()[0] + "x") * 10), f"{name}: unfinished closes"
        only_the_end = torch.full((2**16,), -torch.inf).index_fill(0, torch.tensor(END), 0)
        assert may_end(rules, prompt, begun, only_the_end), name
        assert may_end(rules, prompt, closed, only_the_end), name
    assert may_end(rules, "Hi", "") and may_end(rules, "Hi", "No thinking."), name
    if (thinking.open + thinking.close).isascii():
        check_tables(rules, thinking, name)
    print(name)
