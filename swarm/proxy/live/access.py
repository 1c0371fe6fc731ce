"""Who may read the page. It shows users' prompts."""

import base64
import hmac
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from aiohttp import HttpVersion11, web

TOKEN_VARIABLE = "SWARM_PAGE_TOKEN"

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="swarm proxy: any user name, and the token as the password"'}
_RELAY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via", "x-envoy-", "cf-connecting-ip", "true-client-ip")


def refusal(request: web.BaseRequest, token: str | None) -> web.Response | None:
    """The answer to someone who may not read the page."""
    if token:
        if hmac.compare_digest(_offered_token(request), token.encode(errors="surrogateescape")):
            return None
        text = (
            f"swarm proxy: this page needs the token that the proxy was given in {TOKEN_VARIABLE}.\n"
            "In a browser, enter it as the password, with any user name.\n"
            f'With curl, add -H "Authorization: Bearer ${TOKEN_VARIABLE}".\n'
        )
        return web.Response(status=401, text=text, headers=_CHALLENGE)
    if reason := _why_not_local(request):
        text = (
            f"swarm proxy: this page shows users' prompts, so it is served to the proxy's own machine alone, and "
            f"{reason}.\nOpen it there at 127.0.0.1 or through an SSH tunnel, or restart the proxy with a secret of "
            f"your choice in {TOKEN_VARIABLE}.\n"
        )
        return web.Response(status=403, text=text)
    return None


def _offered_token(request: web.BaseRequest) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    offered = value.strip().encode(errors="surrogateescape")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return b""
    return offered if scheme.lower() == "bearer" else b""


def _why_not_local(request: web.BaseRequest) -> str | None:
    if not _is_loopback(request.remote or ""):
        return "this request came from another address"
    # A plain proxy_pass in nginx 1.22 adds no header and rewrites Host. But it speaks HTTP/1.0, and no browser does.
    if request.version < HttpVersion11 or any(name.lower().startswith(_RELAY_HEADERS) for name in request.headers):
        return "this request seems to have come through a load balancer or another proxy"
    # Any web site can point a name of its own at 127.0.0.1, and then read the page in a visitor's browser.
    if not _names_loopback(request.headers.get("Host", "")):
        return "this request names another host than localhost"
    return None


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return name == "localhost" or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    return ((parsed.ipv4_mapped or parsed) if isinstance(parsed, IPv6Address) else parsed).is_loopback
