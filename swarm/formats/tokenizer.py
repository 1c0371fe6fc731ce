"""Turn token ids into text with a tokenizer's files. No code from the model's folder is run."""

import base64
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from swarm.errors import UsageError
from swarm.formats.hub import model_path

Decoder: TypeAlias = Callable[[Sequence[int]], str | None]
"""Gives None for ids that are not in its vocabulary."""

MAX_TOKENIZER_BYTES = 200 * 2**20


class _AddedToken(msgspec.Struct):
    content: str


class _Config(msgspec.Struct):
    added_tokens_decoder: dict[int, _AddedToken]


def load_decoder(path: Path | str) -> Decoder:
    """Load `tokenizer.json` or `tiktoken.model`, given the file, its folder, or a Hugging Face id."""
    path = model_path(str(path), ("tokenizer.json", "tiktoken.model", "tokenizer_config.json"))
    candidates = [path / "tokenizer.json", path / "tiktoken.model"] if path.is_dir() else [path]
    file = next(filter(Path.is_file, candidates), None)
    if file is None:
        raise UsageError(f"There is no tokenizer at {path}. Give a tokenizer.json, a tiktoken.model, or their folder.")
    if file.stat().st_size > MAX_TOKENIZER_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_TOKENIZER_BYTES >> 20} MB for a tokenizer.")
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{file} is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    return _load_tokenizer_json(file, text) if text.lstrip().startswith("{") else _load_tiktoken(file, text)


def _load_tokenizer_json(file: Path, text: str) -> Decoder:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise UsageError(f"{file} is not a tokenizer.json: {error}") from None

    def decode(ids: Sequence[int]) -> str | None:
        known = all(0 <= token < 2**32 and tokenizer.id_to_token(token) is not None for token in set(ids))
        return tokenizer.decode(ids, skip_special_tokens=False) if known else None

    return decode


def _load_tiktoken(file: Path, text: str) -> Decoder:
    try:
        rows = map(str.split, filter(str.strip, text.splitlines()))
        pieces = {int(token): base64.b64decode(piece, validate=True) for piece, token in rows}
    except ValueError:
        raise UsageError(f"{file} is neither a tiktoken.model nor a tokenizer.json.") from None
    if not pieces:
        raise UsageError(f"{file} is empty.")
    config_file = file.with_name("tokenizer_config.json")
    try:
        config = msgspec.json.decode(config_file.read_text(encoding="utf-8-sig"), type=_Config)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{file.name} needs the model's {config_file}, which names its markers: {error}") from None
    pieces |= {token: added.content.encode() for token, added in config.added_tokens_decoder.items()}

    def decode(ids: Sequence[int]) -> str | None:
        try:
            return b"".join(map(pieces.__getitem__, ids)).decode(errors="replace")
        except KeyError:
            return None

    return decode
