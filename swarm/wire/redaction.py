"""Remove secrets from what is stored or shown, and leave the evidence as it was.

Many clients send a placeholder such as `EMPTY` for a key, and a prompt may use the same word. So a secret is removed
everywhere only if it could not stand there by chance.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

from msgspec.structs import replace

from swarm.wire.exchange import Exchange
from swarm.wire.reply import Reply
from swarm.wire.secrets import REDACTED, take_secrets

# What guides tell users to give for a key, and the words by which a server's error is understood.
_PLACEHOLDER_WORDS = """
    a abc ai an anthropic any anything api applicable assistant auth available bar bearer blank call calls can change
    changeme content context cpp default demo dev does doesnt dummy empty enter error example fake foo free goes here
    ignore ignored insert is it just key length litellm llama llm lm lmstudio local localhost matter me message messages
    mock model my n na necessary need needed no none not nothing null ollama open openai optional or placeholder proxy
    qwen random real replace required role sample server set sglang sk some something string studio system temp test
    testing this token tokens tool tools type unset unused use used user value vllm whatever your
"""
_PLACEHOLDER = re.compile(
    rf"(?:(?:{'|'.join(_PLACEHOLDER_WORDS.split())}|x++)(?![a-z])|(?:\d|0++|1234?5?6?)(?!\d)|[\W_])++|.{{,2}}"
)
_COULD_BE_CHANCE = re.compile(r".{,5}|[A-Z]?[a-z]{,12}|[A-Z]{,12}|[\d\W]{,15}|\D{,7}")
_LABEL = rb"""(?i:bearer|key|token|authorization|password|provided)(?:\\{0,3}["']|[:= ]|%20|%3[AD]){1,8}"""
_WORD_START = rb"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_WORD_END = rb"(?![\w-])"
_PIECE_OF_TEXT = re.compile(
    rb'"(content|reasoning|reasoning_content|thinking|text|delta|arguments|partial_json|input|token)": ?'
    rb'"((?:[^"\\]++|\\.)*+)"'
)
_PROMPT_IDS = re.compile(rb'((?:prompt_token_ids|input_ids|tokens)\\?": ?\[)([-\d,\s]*+)')
_OUTPUT_IDS = re.compile(rb'("(?:token_ids|output_ids|bytes)": ?\[+)([-\d,\s]*+)')
_MARK = REDACTED.encode()


def redact(data: bytes, secrets: Iterable[str], *, is_error: bool = False) -> bytes:
    """Remove secrets, also where they are escaped. An error, which often quotes the key, loses the weak ones too."""
    for pattern in _patterns(data, secrets, is_error):
        data = pattern.sub(rb"\g<label>" + _MARK, data)
    return data


def redact_text(text: str, secrets: Iterable[str], *, is_error: bool = False) -> str:
    return redact(text.encode(errors="backslashreplace"), secrets, is_error=is_error).decode()


def redact_exchange(exchange: Exchange, reply: Reply, secrets: Iterable[str]) -> tuple[Exchange, tuple[str, ...]]:
    """The exchange as it may be stored or shown, and `secrets` with those of its body. `reply` is what it holds."""
    blanked, own = take_secrets(exchange.request)
    secrets = (*secrets, *own)
    if not secrets:
        return replace(exchange, request=blanked), ()
    is_error = exchange.status is None or exchange.status >= 300 or reply.error is not None
    request, response = redact(blanked, secrets), redact(exchange.response, secrets, is_error=is_error)
    # Token ids spell a secret as well as letters do.
    if request != blanked:
        response = _PROMPT_IDS.sub(_without_ids, response)
    output = "\n".join([reply.reasoning, reply.text, *(call.arguments for call in reply.calls)])
    was_written = _holds(output.encode(errors="replace"), secrets)
    # The caller may have redacted `reply` already.
    if was_written or REDACTED in output:
        response = _redact_across_deltas(response, secrets)
        if was_written or response.count(_MARK) > exchange.response.count(_MARK):
            response = _OUTPUT_IDS.sub(_without_ids, _PROMPT_IDS.sub(_without_ids, response))
    fault = exchange.fault and redact_text(exchange.fault, secrets, is_error=True)
    return replace(exchange, request=request, response=response, fault=fault), secrets


def _holds(data: bytes, secrets: tuple[str, ...]) -> bool:
    return any(pattern.search(data) for pattern in _patterns(data, secrets, is_error=False))


def _without_ids(ids: re.Match[bytes]) -> bytes:
    """Their number is evidence, so each becomes -1, which no tokenizer decodes."""
    return ids[1] + re.sub(rb"-?\d+", b"-1", ids[2])


def _redact_across_deltas(stream: bytes, secrets: tuple[str, ...]) -> bytes:
    """A model that repeats a secret streams it in pieces."""
    places: defaultdict[bytes, list[int]] = defaultdict(list)
    parts = _PIECE_OF_TEXT.split(stream)
    for place in range(2, len(parts), 3):
        places[parts[place - 1]].append(place)
    is_changed = False
    for its_places in places.values():
        for pattern in _patterns(b"".join(parts[place] for place in its_places), secrets, is_error=False):
            pieces = [parts[place] for place in its_places]
            for place, piece in zip(its_places, _redact_pieces(pieces, pattern), strict=True):
                is_changed |= piece != parts[place]
                parts[place] = piece
    fields = zip(parts[:-1:3], parts[1::3], parts[2::3], strict=True)
    return b"".join(b'%s"%s":"%s"' % field for field in fields) + parts[-1] if is_changed else stream


def _redact_pieces(pieces: list[bytes], pattern: re.Pattern[bytes]) -> Iterator[bytes]:
    whole = b"".join(pieces)
    letters = [whole[index : index + 1] for index in range(len(whole))]
    for found in pattern.finditer(whole):
        start, end = found.end("label"), found.end()
        letters[start:end] = [_MARK, *[b""] * (end - start - 1)]
    for piece, end in zip(pieces, accumulate(map(len, pieces)), strict=True):
        yield b"".join(letters[end - len(piece) : end])


def _patterns(data: bytes, secrets: Iterable[str], is_error: bool) -> Iterator[re.Pattern[bytes]]:
    """Those of the secrets that `data` may hold. The longest comes first, since it may contain another."""
    for secret in sorted(secrets, key=len, reverse=True):
        if (context := _context(secret, is_error)) and _longest_run(secret) in data:
            yield _compiled(secret, *context)


@lru_cache(maxsize=1024)
def _context(secret: str, is_error: bool) -> tuple[bytes, bytes] | None:
    """What must stand before and after a text for it to be the secret. None if it never is."""
    if not secret.strip():
        return None
    if _PLACEHOLDER.fullmatch(secret.lower()):
        is_word = len(secret) < (4 if re.search(r"\d", secret) else 16)
        return (_LABEL if is_word else _WORD_START, _WORD_END) if is_error else None
    if _COULD_BE_CHANCE.fullmatch(secret):
        # A bare number may be one of JSON's.
        return _WORD_START if is_error and not secret.isdigit() else _LABEL, _WORD_END
    return b"", b""


@lru_cache(maxsize=1024)
def _longest_run(secret: str) -> bytes:
    """Letters and digits, which no escaping changes."""
    return max(re.findall(rb"[A-Za-z0-9]+", secret.encode(errors="replace")), key=len, default=b"")


@lru_cache(maxsize=256)
def _compiled(secret: str, before: bytes, after: bytes) -> re.Pattern[bytes]:
    return re.compile(b"(?P<label>%s)%s%s" % (before, b"".join(map(_spellings, secret)), after))


def _spellings(character: str) -> bytes:
    """As it is, and as JSON, a URL or HTML may escape it, once or twice."""
    plain = character.encode(errors="replace")
    if plain.isalnum():
        return plain
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    in_json = b"".join(rb"\\{1,4}u" + unit for unit in units)
    in_url = b"".join(b"%%(?:25)?%02x" % byte for byte in plain)
    short = {" ": rb"|\+", "\t": rb"|\\{1,4}t", "\r": rb"|\\{1,4}r", "\n": rb"|\\{1,4}n"}.get(character, b"")
    escaped = {"\\": rb"(?:\\\\){1,2}|\\", '"': rb'\\{0,7}"', "/": rb"\\{0,3}/"}.get(character, re.escape(plain))
    return rb"(?:&#?\w{2,6};|(?i:%s|%s)|%s%s)" % (in_json, in_url, escaped, short)
