"""Who may read the page. It shows users' prompts, so it always takes a token.

No cookie holds it, since a browser would send that to every other port of the host, the upstream's too.
"""

import base64
import hmac

from aiohttp import web

TOKEN_VARIABLE = "SWARM_PAGE_TOKEN"

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="swarm proxy: any user name, and the token as the password"'}
_REFUSAL = (
    "swarm proxy: this page needs its token, which is in the address that the proxy printed at its start.\n"
    f"Open that address, or enter the token as the password, with any user name. {TOKEN_VARIABLE} sets the token.\n"
    'With curl, add -H "Authorization: Bearer TOKEN".\n'
)


def token_for_path(token: str, path: str) -> str:
    """It opens this one path, so a command that holds it can be pasted anywhere without giving away the page."""
    return hmac.new(_as_bytes(token), _as_bytes(path), "sha256").hexdigest()[:32]


def refusal(request: web.BaseRequest, token: str) -> web.Response | None:
    """The answer to someone who may not read the page."""
    offered = (_as_bytes(request.query.get("token", "")), _in_header(request))
    accepted = (_as_bytes(token), _as_bytes(token_for_path(token, request.path)))
    if any(hmac.compare_digest(given, right) for given in offered for right in accepted):
        return None
    return web.Response(status=401, text=_REFUSAL, headers=_CHALLENGE)


def _in_header(request: web.BaseRequest) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    offered = _as_bytes(value.strip())
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return b""
    return offered if scheme.lower() == "bearer" else b""


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
