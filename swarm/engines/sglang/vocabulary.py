"""The names of tokens, which SGLang's `/tokenize` does not give."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from swarm.errors import SwarmError
from swarm.wire.client import Client
from swarm.wire.documents import json_object


async def token_names(lab: Client, token_ids: Sequence[int]) -> list[str]:
    """They come from the lab's own vocabulary file. `/detokenize` would not do: it spoils a part of a character."""
    folder = json_object(await lab.fetch("/model_info")).get("tokenizer_path")
    try:
        names = _names(Path(str(folder), "tokenizer.json"))
        return [names[token_id] for token_id in token_ids]
    except (OSError, ValueError, LookupError, msgspec.DecodeError):
        raise SwarmError("Cannot read the lab's vocabulary. Run parity on the machine that runs SGLang.") from None


@lru_cache(maxsize=4)
def _names(path: Path) -> dict[int, str]:
    document = msgspec.json.decode(path.read_bytes())
    vocabulary = document["model"]["vocab"]
    # A Unigram model lists its tokens with their scores.
    listed = vocabulary.items() if isinstance(vocabulary, dict) else ((n, at) for at, (n, _) in enumerate(vocabulary))
    return {at: name for name, at in listed} | {token["id"]: token["content"] for token in document["added_tokens"]}
