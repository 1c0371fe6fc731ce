"""A model's exact chance of ending its turn right after its thinking. It takes vLLM, and no sampling."""

from math import exp, fsum, prod
from statistics import fmean

from swarm.diagnose.verdicts import recorded_format
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.record import Recording
from swarm.wire import assemble
from swarm.wire.client import Client
from swarm.wire.documents import encode, json_object

# Many models nearly always write one of these after their thinking, so that is where they would stop.
_GAPS = ("\n", "\n\n")


async def mean_stop_chance(client: Client, recording: Recording) -> float | None:
    """Over a run's first attempts, each with its own thinking. None if no record has the tokens of closed thinking."""
    model, chances = recording.info.model or "", []
    format = recorded_format(recording.info) or detect_format(model, None)
    if not (format and format.thinking):
        return None
    close = await tokens_of(client, model, format.thinking.close.strip())
    # A folder's reader leaves the prompts' tokens out, so each reply is put together again.
    exchanges = (attempt.exchange() for attempt in recording.attempts() if attempt.retry == 0)
    for reply in map(assemble, filter(None, exchanges)):
        prompt, tokens = reply.prompt_token_ids, reply.token_ids or []
        ends = (end for end in range(len(close), len(tokens) + 1) if tokens[end - len(close) : end] == close)
        if prompt and (end := next(ends, None)):
            chances.append(await stop_chance(client, model, format, prompt + tokens[:end]))
    return fmean(chances) if chances else None


async def stop_chance(client: Client, model: str, format: Format, thought: list[int]) -> float:
    """At once or after white space, at temperature 1. `thought` is a prompt, and thinking with its close."""
    end, *_ = await tokens_of(client, model, format.end_token())
    ways = [(*await tokens_of(client, model, gap), end) for gap in _GAPS]
    return fsum(
        [
            prod([await token_chance(client, model, [*thought, *way[:at]], token) for at, token in enumerate(way)])
            for way in dict.fromkeys([(end,), *ways])
        ]
    )


async def tokens_of(client: Client, model: str, text: str) -> list[int]:
    answer = await client.fetch("/tokenize", {"model": model, "prompt": text, "add_special_tokens": False})
    if not isinstance(tokens := json_object(answer).get("tokens"), list):
        raise SwarmError(f"The chance of a stop needs vLLM's /tokenize, which {client.endpoint} does not offer.")
    return tokens


async def token_chance(client: Client, model: str, prompt: list[int], token: int) -> float:
    """A forced token comes with its unforced logprob, which is exact however far it lies below the likeliest."""
    request = {"model": model, "prompt": prompt, "max_tokens": 1, "allowed_token_ids": [token], "logprobs": 0}
    try:
        (choice,) = json_object(await client.send("completions", encode(request)))["choices"]
        return exp(choice["logprobs"]["token_logprobs"][0])
    except (LookupError, TypeError, ValueError):
        raise SwarmError(f"The chance of a stop needs logprobs, which {client.endpoint} does not give.") from None
