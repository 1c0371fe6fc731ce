"""Runs in the engine's environment: give the end guard each shipped format, one character a token."""

import importlib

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
    print(name)
