"""A model's exact chance of ending its turn right after its thinking. It takes vLLM, and no sampling."""

import asyncio
from math import exp

from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.wire.client import Client
from swarm.wire.documents import encode, json_object


async def stop_chance(client: Client, model: str, format: Format, thought: list[int]) -> float:
    """At once or after one line break, at temperature 1. `thought` is a prompt, and thinking with its close."""
    (end, *_), (line_break, *_) = [await tokens_of(client, model, text) for text in (format.end_token(), "\n")]
    questions = ((thought, end), (thought, line_break), ([*thought, line_break], end))
    at_once, breaks, after_break = await asyncio.gather(*(_chance(client, model, *each) for each in questions))
    return at_once + breaks * after_break


async def tokens_of(client: Client, model: str, text: str) -> list[int]:
    answer = await client.fetch("/tokenize", {"model": model, "prompt": text, "add_special_tokens": False})
    if not isinstance(tokens := json_object(answer).get("tokens"), list):
        raise SwarmError(f"The chance of a stop needs vLLM's /tokenize, which {client.endpoint} does not offer.")
    return tokens


async def _chance(client: Client, model: str, prompt: list[int], token: int) -> float:
    """A forced token comes with its unforced logprob, which is exact however far it lies below the likeliest."""
    request = {"model": model, "prompt": prompt, "max_tokens": 1, "allowed_token_ids": [token], "logprobs": 0}
    try:
        (choice,) = json_object(await client.send("completions", encode(request)))["choices"]
        return exp(choice["logprobs"]["token_logprobs"][0])
    except (LookupError, TypeError, ValueError):
        raise SwarmError(f"The chance of a stop needs logprobs, which {client.endpoint} does not give.") from None
