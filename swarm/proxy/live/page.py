"""The live page's routes."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path

import msgspec
from aiohttp import web

from swarm.proxy.live.access import refusal, token_for_path
from swarm.proxy.live.traffic import Traffic
from swarm.proxy.live.views import failure_view, request_file, span_view
from swarm.proxy.router import Router
from swarm.record.types import SCRIPTED_NOTICE
from swarm.repairs.settings import ProxySettings

_Handler = Callable[[web.Request], Awaitable[web.Response]]

_PATIENCE_SECONDS = 1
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
    """Failure rates, causes and the latest failures of one proxy."""

    def __init__(self, router: Router, settings: ProxySettings, token: str) -> None:
        self._router, self._settings, self._token = router, settings, token
        self.traffic = Traffic(router, token)
        self._reading: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def reading(self, folder: Path) -> AsyncIterator[None]:
        """Read the folder's history in the background."""
        self._reading = asyncio.create_task(self.traffic.read_folder(folder, self._settings.chosen_format))
        try:
            yield
        finally:
            self._reading.cancel()

    def mount(self, app: web.Application) -> None:
        app.router.add_get("/swarm", redirect_to_page)
        # A browser asks for these without the token. They are the same for every proxy.
        app.router.add_get("/swarm/page.css", partial(_asset, "page.css", "text/css"))
        app.router.add_get("/swarm/page.js", partial(_asset, "page.js", "text/javascript"))
        app.router.add_get("/swarm/", partial(self._guarded, partial(_asset, "index.html", "text/html")))
        app.router.add_get("/swarm/state", partial(self._guarded, self._state))
        app.router.add_get("/swarm/failures/{id}", partial(self._guarded, self._failure))
        app.router.add_get("/swarm/requests/{id}", partial(self._guarded, self._request))

    async def _guarded(self, handler: _Handler, request: web.Request) -> web.Response:
        refused = refusal(request, self._token)
        response = await handler(request) if refused is None else refused
        response.headers.update(_HEADERS)
        return response

    async def _state(self, request: web.Request) -> web.Response:
        traffic = self.traffic
        if (timeline := traffic.timelines.get(request.query.get("span", "hour"))) is None:
            return web.Response(status=400, text=f"swarm proxy: `span` is one of {', '.join(traffic.timelines)}.\n")
        await self._router.check(_PATIENCE_SECONDS)
        unread = (await asyncio.wait([self._reading], timeout=_PATIENCE_SECONDS))[1] if self._reading else None
        now, upstreams, failures = time.time(), self._router.upstreams, reversed(traffic.failures.oldest_first)
        about = {
            "now": now,
            "started": traffic.started,
            "upstreams": [{"url": traffic.address_of(each), "trouble": each.trouble} for each in upstreams],
            "notice": SCRIPTED_NOTICE if traffic.is_scripted else None,
            "has_folder": self._reading is not None,
            "is_reading_folder": bool(unread),
            "failures": [{"id": each.id, "has_request": each.request is not None} for each in failures],
        }
        return _json(span_view(traffic, timeline, now, self._settings) | about)

    async def _failure(self, request: web.Request) -> web.Response:
        if (failure := self.traffic.failures.find(request.match_info["id"])) is None:
            return web.Response(status=404, text=_GONE)
        # Behind a gateway, only the browser knows the page's address.
        page_url = request.query.get("page", f"{request.scheme}://{request.host}/swarm/")
        if not _PAGE_URL.fullmatch(page_url):
            return web.Response(status=400, text="swarm proxy: `page` is the page's URL, with its last slash.\n")
        path = f"requests/{failure.id}"
        url = f"{page_url}{path}?token={token_for_path(self._token, f'/swarm/{path}')}"
        return _json(failure_view(failure, url) | {"request_url": url})

    async def _request(self, request: web.Request) -> web.Response:
        failure = self.traffic.failures.find(request.match_info["id"])
        if failure is None or failure.request is None:
            return web.Response(status=404, text=_GONE)
        headers = {"Content-Disposition": f'attachment; filename="{request_file(failure)}"'}
        return web.Response(body=failure.request, content_type="application/json", headers=headers)


async def redirect_to_page(request: web.Request) -> web.Response:
    # Asking for the token here would have the browser send it with every path of the proxy.
    query = request.rel_url.raw_query_string
    return web.Response(status=302, headers={"Location": f"swarm/?{query}".removesuffix("?"), **_HEADERS})


async def _asset(name: str, content_type: str, request: web.Request) -> web.Response:
    body = (files(__package__) / "static" / name).read_bytes()
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")
