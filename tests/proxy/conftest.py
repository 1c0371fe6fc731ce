import contextlib
import json

import aiohttp
import pytest

from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import ProxySettings
from swarm.wire import Endpoint
from swarm.wire.client import Client


@pytest.fixture
def proxied(server):
    """Opens a proxy before the scripted server, and gives it with a function that sends one request through it."""

    @contextlib.asynccontextmanager
    async def opened(settings=None, out=None, **keywords):
        async with (
            serve_proxy(Endpoint(server.url, None), settings or ProxySettings(), out, **keywords) as proxy,
            Client(Endpoint(proxy.url, None), timeout=20) as client,
        ):

            async def send(body, api="chat"):
                return await client.send(api, body if isinstance(body, bytes) else json.dumps(body).encode())

            yield proxy, send

    return opened


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(auto_decompress=False) as session:
        yield session
