"""The lab's tokenizer: a stand-in built from a word list, or the user's own.

It is written as a plain tokenizer.json, since the engine's `tokenizers` library may be older than ours.

In the stand-in, each marker is one token, `functions.Read:0` is five, and text outside ASCII is one token a byte. It
gives 15% more tokens than Kimi K2.6's vocabulary for the default shared prefix. A real vocabulary may cut a marker into
pieces.
"""

import base64
import itertools
import json
import string
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from swarm.errors import SwarmError
from swarm.lab.family import Family

END_OF_TEXT = "[EOS]"
VOCABULARY_FILES = ("tokenizer.json", "tiktoken.model", "tokenizer_config.json")

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_JSON_CLUSTERS = '''{" ": ", "} "}} "] [" ":" "," ":{" "}," "]," },{" ":[" \\n \\"'''
_CODE_CLUSTERS = """() (): ): ), ). (" ") ... -> == != <= >= += ** ## ``` __ //"""

# How Kimi's tokenizer cuts text before it merges bytes. A tiktoken.model file does not say.
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_KIMI_PIECES = (
    rf"\p{{Han}}+|[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass
class Vocabulary:
    """The content of a tokenizer.json."""

    document: dict[str, Any]

    @property
    def size(self) -> int:
        return max(len(self.document["model"]["vocab"]), 1 + max(self.markers.values(), default=-1))

    @property
    def markers(self) -> dict[str, int]:
        """The id of each token that is matched whole."""
        return {token["content"]: token["id"] for token in self.document["added_tokens"]}

    def add_marker(self, content: str, *, special: bool) -> None:
        if content not in self.markers:
            flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
            self.document["added_tokens"].append({"id": self.size, "content": content, "special": special, **flags})


def build_vocabulary(family: Family, source: Path | None = None) -> Vocabulary:
    """The stand-in, or else the tokenizer in `source`, with a token for each of the family's markers."""
    vocabulary = _stand_in() if source is None else _load(source)
    markers = family.end_tokens if family.own_vocabulary else (*family.special_tokens, *family.plain_tokens)
    for marker in (END_OF_TEXT, *markers):
        vocabulary.add_marker(marker, special=marker not in family.plain_tokens)
    return vocabulary


def _byte_level(model: dict[str, Any], pre_tokenizer: dict[str, Any]) -> Vocabulary:
    unused = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor"))
    parts = {"added_tokens": [], "pre_tokenizer": pre_tokenizer, "decoder": _BYTE_LEVEL, "model": model}
    return Vocabulary({"version": "1.0", **unused, **parts})


def _stand_in() -> Vocabulary:
    """Cut text into the fewest known pieces. Every byte is a piece, so any text survives, and non-ASCII is split."""
    spelling = byte_spelling()
    pieces = dict.fromkeys([*spelling.values(), *(piece.translate(spelling) for piece in _pieces())])
    model = {"type": "Unigram", "unk_id": None, "byte_fallback": False, "vocab": [(piece, -1.0) for piece in pieces]}
    return _byte_level(model, _BYTE_LEVEL)


def _pieces() -> Iterator[str]:
    for word in files("swarm.lab").joinpath("words.txt").read_text(encoding="utf-8").split():
        yield from (lead + word for lead in ("", " ", "_", ".", "/"))
        yield from (lead + word.capitalize() for lead in ("", " "))
    for lead, first, second in itertools.product(("", " "), string.ascii_letters, ("", *string.ascii_lowercase)):
        yield lead + first + second
    yield from (f"{number:0{width}}" for width in (2, 3) for number in range(10**width))
    for mark in (*string.punctuation, *_JSON_CLUSTERS.split(), *_CODE_CLUSTERS.split()):
        yield from (mark, f" {mark}", f"{mark}\n", f"{mark}\n\n")
    yield from ("\n\n", "ing", "ion", "ment", *(" " * width for width in range(2, 17)))


def byte_spelling() -> dict[int, str]:
    """The character that a byte-level vocabulary writes for each byte: itself if visible, or else one from 256 up."""
    spare = itertools.count(256)
    return {byte: chr(byte if chr(byte).isprintable() and byte != ord(" ") else next(spare)) for byte in range(256)}


def _load(source: Path) -> Vocabulary:
    candidates = [source / "tokenizer.json", source / "tiktoken.model"] if source.is_dir() else [source]
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        raise SwarmError(f"found no tokenizer.json or tiktoken.model at {source}")
    try:
        text = path.read_text(encoding="utf-8-sig")
        vocabulary = Vocabulary(json.loads(text)) if path.suffix == ".json" else _from_tiktoken(text, path.parent)
        if not vocabulary.size:
            raise ValueError("it has no tokens")
    except (ValueError, LookupError, TypeError) as error:
        raise SwarmError(f"{path} is not a tokenizer: {error!r}") from error
    return vocabulary


def _from_tiktoken(text: str, folder: Path) -> Vocabulary:
    spelling = byte_spelling()
    rows = (line.split() for line in text.splitlines() if line.strip())
    ranks = {base64.b64decode(token).decode("latin-1").translate(spelling): int(rank) for token, rank in rows}
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]
    split = {"type": "Split", "pattern": {"Regex": _KIMI_PIECES}, "behavior": "Isolated", "invert": False}
    vocabulary = _byte_level(
        {"type": "BPE", "ignore_merges": True, "vocab": ranks, "merges": merges},
        {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]},
    )
    if (config := folder / "tokenizer_config.json").is_file():
        _add_token_table(vocabulary, json.loads(config.read_text(encoding="utf-8-sig"))["added_tokens_decoder"])
    return vocabulary


def _add_token_table(vocabulary: Vocabulary, table: dict[str, Any]) -> None:
    """Give the markers their real ids. Ids are handed out in order, so the gaps get placeholders."""
    for token_id in range(vocabulary.size, max(map(int, table), default=0) + 1):
        entry = table.get(str(token_id), {"content": f"<|reserved_{token_id}|>", "special": True})
        vocabulary.add_marker(entry["content"], special=entry["special"])
