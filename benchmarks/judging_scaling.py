"""CPU time to judge hostile replies, at two sizes. Linear work gives a ratio near that of the sizes.

python benchmarks/judging_scaling.py
"""

import json
import time
from collections.abc import Callable, Iterator

from swarm.diagnose import judge
from swarm.formats import FORMATS
from swarm.wire import ReceivedCall, Reply, RequestTerms

SMALL, LARGE = 25_000, 200_000
TERMS = RequestTerms(tools={"f": {"type": "object", "required": ["a"]}})
PIECES = [
    *("`", "``` ", "`a``b\n\n", "~~~\n", " ", "\n", "a", "a.", "<", "<|", "[", "{", '{"', '{"a":', "f(", "f(a=", "} "),
    *("<s>", "</s> ", "</think> ", "<tool_call>", "<function=f>", "</parameter>", '<invoke name="f">', "f<arg_key>"),
    *("call:f{", '<|"|>', "[TOOL_CALLS]f", "to=functions.f ", '{"name": "f", "arguments": {', '{"name": "g"}'),
    *("`<function=f></function>`", "call:g{a:1} ", "<|tool_call_begin|>", "<|open|>call "),
]
# It keeps a reply from being taken for a loop, which would end the work early.
LAST_WORDS = " < { ( and here it ends, in other words."


def hostile(piece: str, size: int) -> Iterator[tuple[str, Callable[[], object]]]:
    flood = piece * (size // len(piece)) + LAST_WORDS
    call = ReceivedCall("", "f", json.dumps({"a": flood}))
    yield "text", lambda: judge(Reply(text=flood, finish_reason="stop"), terms=TERMS)
    yield "reasoning", lambda: judge(Reply(reasoning=flood, finish_reason="stop"), terms=TERMS)
    yield "name", lambda: judge(Reply(calls=[ReceivedCall("", flood, "{}")]), terms=TERMS)
    yield "arguments", lambda: judge(Reply(calls=[call]), terms=TERMS)
    yield "raw tokens", lambda: judge(Reply(), f"</think>{flood}<|im_end|>", FORMATS["qwen3.5"], terms=TERMS)


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    rows = []
    for piece in PIECES:
        for (place, small), (_, large) in zip(hostile(piece, SMALL), hostile(piece, LARGE), strict=True):
            short, long = min(seconds(small), seconds(small)), seconds(large)
            rows.append((long / max(short, 0.001), long, place, piece))
    print(f"{len(rows)} kinds of reply, at {SMALL:,} and {LARGE:,} characters.")
    print(f"The slowest took {max(long for _, long, *_ in rows):.2f} s. These grew most:")
    for ratio, long, place, piece in sorted(rows, reverse=True)[:5]:
        print(f"{ratio:6.1f} times, {long:.2f} s: {piece!r} in the {place}")


if __name__ == "__main__":
    main()
