"""The live page's memory and its routes."""

import re
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web

from swarm.proxy.live.access import refusal
from swarm.proxy.live.shelf import LARGEST_REQUEST, Shelf
from swarm.proxy.live.shown import show_failure
from swarm.proxy.live.timeline import Kind, new_rings
from swarm.proxy.live.views import failure_view, request_file, span_view
from swarm.record.types import LAB_MODEL_PREFIX, SCRIPTED_NOTICE
from swarm.repairs.flow import Flow
from swarm.wire import Endpoint
from swarm.wire.redaction import redact_exchange, redact_text

_Answer = Callable[[web.Request], web.Response]

_ASSETS = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PAGE_URL = re.compile(r"https?://[!-~]+/")
_GONE = "swarm proxy: this failure's request is no longer held. Take a newer one from the page.\n"


class LivePage:
    """Failure rates, causes and the latest failures of one proxy process. Nothing is written to disk."""

    def __init__(self, upstream: Endpoint, token: str) -> None:
        self._token = token
        self._secrets = (*upstream.secrets, token)
        self._upstream = redact_text(repr(upstream), self._secrets)
        self._started = time.time()
        self._rings, self._shelf = new_rings(), Shelf()
        self._scripted = False

    def mount(self, app: web.Application) -> None:
        """Add `/swarm` and all below it, but for the proxy's other routes there."""
        app.router.add_get("/swarm", _redirect)
        for path, (name, content_type) in _ASSETS.items():
            body = (files(__package__) / "static" / name).read_bytes()
            app.router.add_get(f"/swarm/{path}", partial(self._guarded, partial(_asset, body, content_type)))
        app.router.add_get("/swarm/state", partial(self._guarded, self._state))
        app.router.add_get("/swarm/failures/{id}", partial(self._guarded, self._failure))
        app.router.add_get("/swarm/requests/{id}", partial(self._guarded, self._request))
        # A browser sends the token with every path below /swarm/, so none of them may be relayed upstream.
        app.router.add_route(
            "*", "/swarm/{rest:(?!health$|metrics$|alerts[.]yml$).+}", partial(self._guarded, _not_found)
        )

    def add(self, flow: Flow) -> None:
        """Count a reply, and hold on to it if it failed."""
        verdict, reply, exchange = flow.attempts[0].verdict, flow.attempts[0].attempt.reply, flow.tries[0].exchange
        when = exchange.ended or time.time()
        failure = (
            None if verdict.symptom == "ok" else Kind(verdict.symptom, verdict.cause, flow.delivery().symptom == "ok")
        )
        second = int(when)
        for ring in self._rings.values():
            ring.add(second, failure)
        # Any client can ask for the lab's model. Only the lab answers to that name.
        if reply.error is None and (reply.model or flow.model).startswith(LAB_MODEL_PREFIX):
            self._scripted = True
        if failure:
            secrets, request = (*self._secrets, *flow.secrets), None
            if len(exchange.request) <= LARGEST_REQUEST:
                clean, secrets = redact_exchange(exchange, reply, secrets)
                request = clean.request
            self._shelf.add(failure, show_failure(flow, when, secrets), request)

    async def _guarded(self, answer: _Answer, request: web.Request) -> web.Response:
        refused = refusal(request, self._token)
        response = answer(request) if refused is None else refused
        response.headers.update(_HEADERS)
        return response

    def _state(self, request: web.Request) -> web.Response:
        if (ring := self._rings.get(request.query.get("span", "hour"))) is None:
            return web.Response(status=400, text=f"swarm proxy: `span` is one of {', '.join(self._rings)}.\n")
        now = time.time()
        return _json(
            span_view(ring, now, self._upstream)
            | {
                "now": now,
                "started": self._started,
                "upstream": self._upstream,
                "notice": SCRIPTED_NOTICE if self._scripted else None,
                "failures": [
                    {"id": each.id, "has_request": each.request is not None}
                    for each in reversed(self._shelf.held.values())
                ],
            }
        )

    def _failure(self, request: web.Request) -> web.Response:
        if (held := self._shelf.held.get(request.match_info["id"])) is None:
            return web.Response(status=404, text=_GONE)
        # Behind a gateway, only the browser knows the page's address.
        page_url = request.query.get("page", f"{request.scheme}://{request.host}/swarm/")
        if not _PAGE_URL.fullmatch(page_url):
            return web.Response(status=400, text="swarm proxy: `page` is the page's URL, with its last slash.\n")
        return _json(failure_view(held, page_url, self._upstream, needs_token=True))

    def _request(self, request: web.Request) -> web.Response:
        held = self._shelf.held.get(request.match_info["id"])
        if held is None or held.request is None:
            return web.Response(status=404, text=_GONE)
        headers = {"Content-Disposition": f'attachment; filename="{request_file(held)}"'}
        return web.Response(body=held.request, content_type="application/json", headers=headers)


async def _redirect(request: web.Request) -> web.Response:
    # Asking for the token here would have the browser send it with every path of the proxy.
    return web.Response(status=302, headers={"Location": "swarm/", **_HEADERS})


def _asset(body: bytes, content_type: str, request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")


def _not_found(request: web.Request) -> web.Response:
    return web.Response(status=404, text="swarm proxy: there is nothing here. The live page is at /swarm/.\n")


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")
