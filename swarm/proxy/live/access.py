"""Who may read the page. It shows users' prompts, so it always takes a token."""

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


def refusal(request: web.BaseRequest, token: str) -> web.Response | None:
    """The answer to someone who may not read the page."""
    offered = (request.query.get("token", "").encode(errors="surrogateescape"), _in_header(request))
    if any(hmac.compare_digest(each, token.encode(errors="surrogateescape")) for each in offered):
        return None
    return web.Response(status=401, text=_REFUSAL, headers=_CHALLENGE)


def _in_header(request: web.BaseRequest) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    offered = value.strip().encode(errors="surrogateescape")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return b""
    return offered if scheme.lower() == "bearer" else b""
