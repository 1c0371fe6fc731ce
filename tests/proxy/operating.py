"""A proxy as its operator meets it: the process, the live page and the metrics."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import SWARM
from tests.support.server import MODEL


class ProxyProcess:
    """`url` and `page_url` are what it printed."""

    def __init__(self, process, output):
        self.process, self._output = process, output
        deadline = time.monotonic() + 60
        while not (page := re.search(r'Live page: ([^\s"]+)', self.output)):
            assert process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.02)
        self.url, self.page_url = re.search(r"Listening on (\S+)", self.output)[1], page[1]

    @property
    def output(self):
        """Both stdout and stderr."""
        return self._output.read_text()

    def send(self, *messages):
        body = json.dumps({"model": MODEL, "stream": True, "messages": messages}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/chat/completions", body) as reply:
            assert reply.read().endswith(b"data: [DONE]\n\n")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0
        assert "Traceback" not in self.output, self.output
        return self.output


@contextmanager
def proxy_process(*flags, env=None, before=()):
    environment = os.environ | {"COLUMNS": "120", "SWARM_PROXY_PORT": "0"} | (env or {})
    with tempfile.NamedTemporaryFile() as output:
        command = [*before, *SWARM, "proxy", *map(str, flags)]
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
            try:
                yield ProxyProcess(process, Path(output.name))
            finally:
                process.kill()


def own_url(proxy, path):
    return f"{proxy.url.removesuffix('v1')}swarm/{path}"


async def from_page(http, proxy, path, **query):
    token = proxy.page_url.partition("?token=")[2]
    async with http.get(f"{own_url(proxy, path)}?token={token}", params=query) as response:
        assert response.status == 200
        return await response.json()


async def state_of(http, proxy, requests=0, span="hour"):
    """The page's state, once it has counted so many requests."""
    async with asyncio.timeout(30):
        while True:
            state = await from_page(http, proxy, "state", span=span)
            if state["total"]["requests"] >= requests and not state["is_reading_folder"]:
                return state
            await asyncio.sleep(0.02)


async def failures_of(http, proxy, requests=0):
    listed = (await state_of(http, proxy, requests))["failures"]
    return [each | await from_page(http, proxy, f"failures/{each['id']}") for each in listed]


async def text_of(http, proxy, path):
    async with http.get(own_url(proxy, path)) as response:
        assert response.status == 200
        return await response.text()


async def samples(http, proxy, name):
    families = text_string_to_metric_families(await text_of(http, proxy, "metrics"))
    return [sample for family in families for sample in family.samples if sample.name == name]


async def counts_by(http, proxy, name, label):
    """The counts above zero of `swarm_proxy_NAME_total`."""
    counts = {}
    for sample in await samples(http, proxy, f"swarm_proxy_{name}_total"):
        if sample.value:
            counts[sample.labels[label]] = counts.get(sample.labels[label], 0) + sample.value
    return counts
