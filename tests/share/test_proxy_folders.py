"""Folders that a real proxy wrote over several starts, without keeping every reply."""

import base64
import json

from msgspec.structs import replace

from swarm.importers.detect import open_recordings
from swarm.proxy.server import serve_proxy
from swarm.record import open_run
from swarm.repairs.settings import NO_REPAIRS
from swarm.share.sharing import share
from swarm.wire import Endpoint
from swarm.wire.client import Client
from tests.share.planted import Canaries, unpacked
from tests.share.test_command import verdicts
from tests.support.command import swarm
from tests.support.server import MODEL, chat_answer

KEY = "sk-lighthousekeeper"
HEALTHY = chat_answer(text="Done.", raw="</think>Done.<|im_end|>")
STOPPED = chat_answer("Hm.", raw="Hm.</think><|im_end|>")


async def one_start(server, folder, canaries, answers, **settings):
    server.play(*answers)
    async with (
        serve_proxy(Endpoint(server.url, None), replace(NO_REPAIRS, sample=0, **settings), folder) as proxy,
        Client(Endpoint(proxy.url, KEY), timeout=20) as client,
    ):
        for _ in answers:
            body = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": canaries.prose()}]}
            await client.send("chat", json.dumps(body).encode())


async def test_the_failures_that_were_kept_are_shared_each_in_the_format_of_its_own_start(server, tmp_path):
    folder, bundle, canaries = tmp_path / "proxy", tmp_path / "b.zip", Canaries(0)
    stopped_in_glm = chat_answer("Hm.", raw="Hm.</think><|user|>")
    await one_start(server, folder, canaries, [HEALTHY, STOPPED], keep="failures", dialect="kimi-k2")
    await one_start(server, folder, canaries, [stopped_in_glm, HEALTHY], keep="failures", dialect="glm")
    await one_start(server, folder, canaries, [STOPPED], keep="none")

    outcome = share(open_recordings(folder), bundle)

    assert (outcome.numbers, outcome.left_out, outcome.only_counted) == ([2, 3], [], 1)
    assert outcome.manifest.extent == "2 of the 3 failure(s) among 5 attempt(s)"
    assert [recording.info.dialect for recording in open_recordings(bundle)] == ["kimi-k2", "glm"]
    assert verdicts(bundle) == [("think_only", "eos_after_think")] * 2
    text = b"".join(unpacked(bundle).values()).decode()
    digests = [digest for attempt in open_run(folder).attempts() for digest in attempt.trace.histories]
    spellings = [spelling for digest in digests for spelling in (digest.hex(), base64.b64encode(digest).decode())]
    assert len(digests) >= 5
    assert [private for private in (*spellings, KEY, "127.0.0.1", str(tmp_path)) if private in text] == []
    assert canaries.found_in(text) == []


async def test_failures_that_were_only_counted_are_refused_with_the_flag_that_keeps_them(server, tmp_path):
    await one_start(server, tmp_path / "proxy", Canaries(0), [STOPPED, HEALTHY], keep="none")

    done = swarm("share", "proxy", cwd=tmp_path)

    assert done.returncode == 1
    assert "Of its 1 failure(s) the proxy kept only the verdicts" in done.stderr
    assert "--keep failures" in done.stderr
    assert not list(tmp_path.glob("*.zip"))
