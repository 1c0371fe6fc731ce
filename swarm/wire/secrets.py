"""Find the secrets that a request carries, in its headers, its query and its body."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

from swarm.wire.documents import encode, parse

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|credentials?|auth(?:orization|entication)?|cookie|jwt|assertion|signature"
    r"|(?<![a-z])sig|connection.?string)\Z",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(
    r"(?:cache|idempotency|websocket|routing|(?<![a-z])(?:[be]os|pad|stop|end|start|per))[-_]?(?:key|token)\Z",
    re.IGNORECASE,
)
_SESSION_NAME = re.compile("sess|sid|auth|token|login", re.IGNORECASE)
_SCHEME = re.compile(r"\A(?:bearer|basic|token|key|api-?key)\s+", re.IGNORECASE)
# Such as `dark`, `en-US` or `application/json`.
_SETTING = re.compile(r"(?:(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,5}|\d{1,4})(?:[-_/.,;= ]+|\Z)){0,4}")
# What the model reads or must write. A field called `api_key` in there is part of the evidence.
_EVIDENCE = frozenset(
    {"messages", "input", "prompt", "system", "instructions", "chat_template_kwargs", "documents", "prediction"}
    | {"function", "functions", "parameters", "input_schema", "input_examples", "schema", "json_schema"}
    | {"response_format", "structured_outputs", "guided_json", "format"}
)
_STRING_FIELD = re.compile(rb'("([\w-]{1,64})"\s*:\s*")((?:[^"\\]++|\\.)*+)')
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])


def secrets_in(headers: Iterable[tuple[str, str]], query: Iterable[tuple[str, str]] = ()) -> tuple[str, ...]:
    """The keys, passwords and cookies among a request's headers and query."""
    found = (secret for name, value in (*headers, *query) if _is_secret(name) for secret in _parts(name, value))
    return tuple(filter(None, dict.fromkeys(found)))


def take_secrets(body: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The body with its secret fields blanked, and what they held. A body without any comes back as it is."""
    try:
        fields = _TOP_LEVEL.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _take_slowly("", body)
    secrets: list[str] = []
    is_changed = False
    for name, value in fields.items():
        if name not in _EVIDENCE:
            # Every request of an agent declares the same tools, in tens of kilobytes.
            take = _take_from_field if len(value) < 2**18 else _take_slowly
            blanked, found = take(name, written := bytes(value))
            fields[name], is_changed = msgspec.Raw(blanked), is_changed or blanked != written
            secrets += found
    return msgspec.json.encode(fields) if is_changed else body, tuple(secrets)


@lru_cache(maxsize=256)
def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _parts(name: str, value: str) -> Iterator[str]:
    """Each part of a secret value that a server may quote by itself."""
    yield (credential := _SCHEME.sub("", value.strip()))
    if name.lower().endswith("cookie"):
        for cookie, _, content in (pair.partition("=") for pair in value.split(";")):
            if _may_be_secret(cookie.strip(), content := content.strip(' "')):
                yield from (content, unquote(content))
    elif value.lower().startswith("basic "):
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            yield password or user


def _may_be_secret(name: str, value: str) -> bool:
    """For a cookie, or a header in a body, which may as well hold a setting."""
    return _is_secret(name) or bool(_SESSION_NAME.search(name)) or not _SETTING.fullmatch(value)


def _take_slowly(name: str, written: bytes) -> tuple[bytes, tuple[str, ...]]:
    """`take_secrets` for the JSON under `name`, which is parsed whole."""
    secrets: list[str] = []
    try:
        value = parse(b'{"value":%s}' % written)["value"]
        blanked = _blanked(name, value, secrets)
        return written if blanked == value else encode(blanked), tuple(filter(None, secrets))
    except (KeyError, RecursionError):
        return _take_from_text(written)


_take_from_field = lru_cache(maxsize=128)(_take_slowly)


def _blanked(name: str, value: Any, secrets: list[str], *, is_inside_secret: bool = False) -> Any:
    """`value` without its secrets, which are added to `secrets`."""
    is_secret = is_inside_secret or _is_secret(name) or name.endswith("headers")
    if isinstance(value, dict):
        return {
            key: item if key in _EVIDENCE else _blanked(key, item, secrets, is_inside_secret=is_secret)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_blanked(name, item, secrets, is_inside_secret=is_secret) for item in value]
    if not isinstance(value, str) or value in ("", REDACTED):
        return value
    if is_secret:
        secrets += _parts(name, value) if _may_be_secret(name, value) else ()
        return REDACTED
    for secret in secrets_in_url(value) if name.endswith(("url", "base")) else ():
        secrets.append(secret)
        value = re.sub(rf"(?<=[:/=]){re.escape(secret)}(?=[@&#]|\Z)", REDACTED, value)
    return value


def secrets_in_url(url: str) -> tuple[str, ...]:
    """A URL's password, and whatever in its query may be a key. Each is given as written, and unquoted."""
    user = re.match(r"\s*\w+://(?:[^/?#:]*:(?!@))?([^/?#]*?):?@[^/?#@]*(?:[/?#]|\Z)", url)
    pairs = (pair.partition("=") for pair in url.partition("#")[0].partition("?")[2].split("&"))
    written = [user[1] if user else "", *(value.strip() for name, _, value in pairs if _may_be_secret(name, value))]
    return tuple(filter(None, dict.fromkeys([*written, *map(unquote, written)])))


def _take_from_text(body: bytes) -> tuple[bytes, tuple[str, ...]]:
    """For broken JSON, in which only a field's name tells."""
    secrets: list[str] = []

    def blanked(field: re.Match[bytes]) -> bytes:
        if not _is_secret(name := field[2].decode()):
            return field[0]
        secrets.extend(_parts(name, field[3].decode(errors="replace")))
        return field[1] + REDACTED.encode()

    return _STRING_FIELD.sub(blanked, body), tuple(filter(None, secrets))
