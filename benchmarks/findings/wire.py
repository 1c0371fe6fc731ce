"""What each explanation of the think-only stop looks like to a client: its finish reason, calls and empty deltas.

vLLM issue 54701 names 0.19.1 and the nightly build 0.19.2rc1.dev134. The next release, 0.20.0, stands in for it.
"""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import pandas as pd

from swarm import eventloop
from swarm.engines import LabEngine, start_engine
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode, parse
from swarm.wire.sse import payloads

VERSIONS = ("0.19.1", "0.20.0", "0.28.0")
DELIVERIES = {
    "streamed": {"stream": True},
    "streamed with token ids": {"stream": True, "return_token_ids": True},
    "unary": {"stream": False},
}
_THINKING = "I will read the file.</think>"
_THINKING_TOKENS = 7
_TOOLS = [{"type": "function", "function": {"name": "Read", "parameters": {"type": "object"}}}]


def _turn(*ids: str, path: str = "a.py") -> str:
    calls = (
        f'<|tool_call_begin|>{id_}<|tool_call_argument_begin|>{{"path": "{path}"}}<|tool_call_end|>' for id_ in ids
    )
    return f"{_THINKING}<|tool_calls_section_begin|>{''.join(calls)}<|tool_calls_section_end|>"


OUTPUTS = {
    "sound call": (_turn("functions.Read:1"), [1]),
    "real stop": (_THINKING, [1]),
    "copied id": (_turn("functions_Read_1"), [1]),
    "copied id with long arguments": (_turn("functions_Read_1", path="the " * 500), [1]),
    "copied id before a sound call": (_turn("functions_Read_1", "functions.Read:2"), [1]),
    "sound call in one delta": (_turn("functions.Read:1"), [*[1] * _THINKING_TOKENS, 256]),
}
"""The raw output, and the tokens in each of its deltas."""


def wire(work: Path, tables: Path) -> None:
    rows = []
    for version in VERSIONS:
        with start_engine(LabEngine(version=version), work / "wire" / version) as engine:
            rows += [{"vllm": version, **row} for row in eventloop.run(observe(engine.url, engine.model))]
    pd.DataFrame(rows).convert_dtypes().to_csv(tables / "wire.csv", index=False)


async def observe(url: str, model: str) -> list[Json]:
    rows = []
    request = {"model": model, "messages": [{"role": "user", "content": "Read a.py."}], "tools": _TOOLS}
    async with Client(Endpoint(url)) as client:
        for name, (output, sizes) in OUTPUTS.items():
            dictated = request | {"vllm_xargs": {"lab_output": output, "lab_sizes": sizes}}
            for delivery, fields in DELIVERIES.items():
                response = (await client.send("chat", encode(dictated | fields))).response
                bodies = [body for body in payloads(response) if body != b"[DONE]"] if fields["stream"] else [response]
                choices = [choice for body in bodies for choice in parse(body)["choices"]]
                rows.append({"output": name, "delivery": delivery, **_as_received(choices)})
    return rows


def _as_received(choices: list[Json]) -> Json:
    parts = [choice.get("delta", choice.get("message")) for choice in choices]
    return {
        "finish_reason": choices[-1]["finish_reason"],
        "stop_reason": choices[-1].get("stop_reason"),
        "text_characters": sum(len(part.get("content") or "") for part in parts),
        "named_calls": sum(bool(call["function"].get("name")) for part in parts for call in part.get("tool_calls", [])),
        "most_empty_deltas_in_a_row": _longest_run(not any(part.values()) for part in parts),
    }


def _longest_run(flags: Iterable[bool]) -> int:
    return max((len(list(run)) for flag, run in groupby(flags) if flag), default=0)
