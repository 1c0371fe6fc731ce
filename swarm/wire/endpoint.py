"""Where a server is, and the key that it wants."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit, urlunsplit

from swarm.errors import UsageError
from swarm.wire.apis import ROUTES
from swarm.wire.secrets import secrets_in_url


class _AmbientKey(str):
    """A key that nobody gave for this server."""


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server's address, with or without `/v1`. Printing it shows no secret."""

    url: str
    key: str | None = field(default_factory=lambda: _AmbientKey(os.environ.get("OPENAI_API_KEY", "").strip()) or None)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url.strip())
            valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            # The URL is not echoed, since it may hold a password.
            raise UsageError("The server's URL is not valid. Give one such as http://127.0.0.1:8000/v1.")
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise UsageError("OPENAI_API_KEY holds a character that cannot go in an HTTP header.")

    def __repr__(self) -> str:
        parts = urlsplit(self.route(""))
        return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))

    @property
    def names_its_key(self) -> bool:
        """False where the key is only the environment's, which may belong to another service."""
        return not isinstance(self.key, _AmbientKey)

    def route(self, path: str) -> str:
        """The URL of a path at the server's root, such as `/v1/models` or `/detokenize`."""
        parts = urlsplit(self.url.strip())
        root = parts.path.rstrip("/")
        for suffix in (*ROUTES.values(), "/v1"):
            root = root.removesuffix(suffix)
        return urlunsplit((parts.scheme, parts.netloc, root + path, parts.query, ""))

    @property
    def headers(self) -> dict[str, str]:
        """Authorisation. A user name in the URL takes that header instead of the key."""
        return {"Authorization": f"Bearer {self.key}"} if self.key and urlsplit(self.url).username is None else {}

    @property
    def secrets(self) -> tuple[str, ...]:
        """The key, and whatever in the URL may be one."""
        return tuple(filter(None, dict.fromkeys([self.key, *secrets_in_url(self.url)])))
