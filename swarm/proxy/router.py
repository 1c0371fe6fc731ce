"""Choose a request's server by the name of its model. Balancing and failover are left to a load balancer."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from aiohttp import web

from swarm.proxy.transfer import error_response
from swarm.proxy.upstream import Upstream
from swarm.repairs.flow import Flow
from swarm.text import one_line
from swarm.wire.documents import Json, parse


class _ModelField(msgspec.Struct):
    model: str | None = None


class Router:
    """A model goes to the server that it is `assigned` to, or else to the first that lists it."""

    def __init__(self, upstreams: list[Upstream], assigned: Mapping[str, Upstream]) -> None:
        self.upstreams, self._assigned = upstreams, assigned
        self.has_several = len(upstreams) > 1
        self.secrets = tuple(secret for each in upstreams for secret in each.endpoint.secrets)

    @property
    def models(self) -> dict[str, Json]:
        """The entries of all the servers' lists, by name."""
        merged: dict[str, Json] = {}
        for name in (*(name for each in self.upstreams for name in each.models), *self._assigned):
            owner = self.serving(name) or self.upstreams[0]
            merged[name] = owner.models.get(name, {"id": name, "object": "model"})
        return merged

    def upstream_of(self, flow: Flow) -> Upstream:
        return next(each for each in self.upstreams if each.facts is flow.server)

    def serving(self, model: str) -> Upstream | None:
        # Ollama lists a model with the tag that clients leave out.
        listing = (each for name in (model, f"{model}:latest") for each in self.upstreams if name in each.models)
        return self._assigned.get(model) or next(listing, None)

    async def choose(self, request: web.Request, body: bytes) -> list[Upstream] | web.Response:
        """The server of the request's model, all of them if it names none, or the reply if no server has it."""
        if not (self.has_several and (model := _model_in(body) or request.query.get("model"))):
            return self.upstreams
        statuses = [] if self.serving(model) else await self._list_models(request)
        if upstream := self.serving(model):
            return [upstream]
        missing = f"no upstream lists the model `{one_line(model, 100)}`"
        if any(each.trouble for each in self.upstreams):
            return error_response(502, f"{missing}, but one of them is down.")
        if 401 in statuses or 403 in statuses:
            return error_response(401, f"{missing}, but one of them refuses this key.")
        return error_response(404, f"{missing}. /v1/models has their names.")

    async def model_list(self, request: web.Request) -> web.Response | None:
        """The merged `/v1/models`, of the servers that give it to this client. None if none does."""
        statuses = await self._list_models(request)
        answering = [each for each, status in zip(self.upstreams, statuses, strict=True) if status == 200]
        models = [entry for name, entry in self.models.items() if self.serving(name) in answering]
        return web.json_response({"object": "list", "data": models}) if answering else None

    async def check(self, patience: float | None = None) -> None:
        """Bring each server's `trouble` up to date. A check that takes longer goes on in the background."""
        await asyncio.wait([each.check() for each in self.upstreams], timeout=patience)

    async def _list_models(self, request: web.Request) -> list[int | None]:
        return await asyncio.gather(*(each.list_models(each.keys_for(request)) for each in self.upstreams))


def _model_in(body: bytes) -> str | None:
    """The rest of the body is skipped where it can be, since it may be megabytes."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(body, type=_ModelField).model
    return str(parse(body).get("model") or "")
