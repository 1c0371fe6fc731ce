"""The live page in Chromium."""

import contextlib
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from swarm.proxy.live import LivePage
from swarm.record import SCRIPTED_NOTICE
from swarm.wire import ReceivedCall, Reply
from tests.proxy.test_live import UPSTREAM, sighting

CHROMIUM = shutil.which("chromium")
MARKUP = '</pre><img src=x onerror="window.ran=1"><script>window.ran=1</script><a href="//x">`<b>`'

pytestmark = [pytest.mark.extended, pytest.mark.skipif(not CHROMIUM, reason="there is no `chromium` on PATH")]
expect.set_options(timeout=30_000)


@pytest.fixture
async def tab():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        tab = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        problems = []
        tab.on("pageerror", problems.append)
        tab.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        yield tab
        await browser.close()
    assert problems == []


@contextlib.asynccontextmanager
async def live(token=None, port=None):
    page, app = LivePage(UPSTREAM, token), web.Application()
    page.mount(app)
    async with TestServer(app, port=port) as server:
        yield page, server


async def test_the_page_fills_by_itself_and_model_text_stays_text(tab):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    text = f"{MARKUP}\u202e\x1b{'w' * 500}"
    reply = Reply(reasoning=text, text=text, calls=[ReceivedCall("", text, text)], finish_reason=text)
    async with live() as (page, server):
        await tab.goto(str(server.make_url("/swarm")))
        await expect(tab.locator("#empty")).to_contain_text(f"127.0.0.1:{server.port}/v1")
        for _ in range(7):
            page.add(sighting("ok", "none", reply=Reply(model="swarm-lab/k2")))
        page.add(sighting(reply=reply, generated=text, evidence=text, model=MARKUP))
        await tab.locator("#failures summary").click()
        await expect(tab.locator("#empty")).to_be_hidden()
        await expect(tab.locator("#failed")).to_contain_text("12.5%1 of 8 replies")
        await expect(tab.locator("#notice")).to_have_text(SCRIPTED_NOTICE)
        await expect(tab.locator("#causes")).to_contain_text("1 of 1 failure")
        await expect(tab.locator(".model")).to_have_text(MARKUP)
        await expect(tab.locator(".raw")).to_have_text(rf"{MARKUP}\u202e\x1b{'w' * 500}")
        await expect(tab.locator(".received dd").first).to_contain_text(MARKUP)
        assert await tab.locator("main img, main script, main a[href='//x']").count() == 0
        assert await tab.evaluate("window.ran") is None
        assert (await tab.locator("#bars .delivered.some").bounding_box())["height"] > 50

        await tab.get_by_text("Copy command").click()
        await expect(tab.locator(".copy")).to_have_text("Copied")
        link = await tab.locator(".download").get_attribute("href")
        assert f"{link} &&\n  swarm isolate" in await tab.evaluate("navigator.clipboard.readText()")

        await tab.set_viewport_size({"width": 320, "height": 700})
        assert await tab.evaluate("document.documentElement.scrollWidth") <= 320
        assert all(url.startswith(str(server.make_url("/swarm"))) for url in asked)


async def test_a_refresh_leaves_the_reader_where_they_are(tab):
    async with live() as (page, server):
        page.add(sighting(generated="the first", model="first"))
        await tab.goto(str(server.make_url("/swarm/")))
        first = tab.locator("#failures details", has_text="the first")
        await first.locator("summary").click()
        await first.locator(".raw").select_text()
        await first.locator(".raw").hover()
        place = (await first.bounding_box())["y"]
        for _ in range(60):
            page.add(sighting())
        await expect(first).to_contain_text("no longer holds this failure")
        await expect(first.locator(".isolate")).to_be_hidden()
        await expect(first.locator(".raw")).to_be_visible()
        assert await tab.evaluate("getSelection().toString().trim()") == "the first"
        assert (await first.bounding_box())["y"] == pytest.approx(place, abs=2)


async def test_the_page_says_what_the_evidence_is_and_what_the_client_saw(tab):
    replayed = sighting(generated="again", recovered=True, ago=7200)
    replayed.judged.attempt.replayed = True
    async with live() as (page, server):
        for each in (replayed, sighting(cause="unknown", reply=Reply(token_ids=[1, 2])), sighting("cut", "transport")):
            page.add(each)
        await tab.goto(str(server.make_url("/swarm/")))
        notes = ["No raw tokens came", "2 raw tokens came with this reply, and were not decoded", "from a replay"]
        await expect(tab.locator(".raw-note")).to_contain_text(notes)
        await expect(tab.locator(".outcome")).to_have_text(["error or cut", "delivered", "recovered"])
        await expect(tab.locator(".received-title").last).to_have_text("The server sent")
        await expect(tab.locator("#recovered")).to_contain_text("0 of 2 replies")
        await tab.get_by_role("button", name="Day", exact=True).click()
        await expect(tab.locator("#recovered")).to_contain_text("1 of 3 replies")
        await tab.locator("#filter").select_option("unknown")
        await expect(tab.locator("#failures .name:visible")).to_have_text(["unknown"])


async def test_with_a_token_the_page_works_and_tells_when_the_proxy_is_gone_and_back(tab):
    async with live("sesame-seed") as (page, server):
        page.add(sighting(request=b'{"input": "Hi"}'))
        port = server.port
        # This stands for the browser's password box.
        await tab.goto(f"http://anyone:sesame-seed@127.0.0.1:{port}/swarm/")
        await tab.locator("#failures summary").click()
        async with tab.expect_download() as started:
            await tab.get_by_text("Download request").click()
        assert (await (await started.value).path()).read_bytes() == b'{"input": "Hi"}'
        await expect(tab.locator(".command")).to_contain_text("$SWARM_PAGE_TOKEN")
        assert "sesame-seed" not in await tab.content()
    await expect(tab.locator("#trouble")).to_contain_text("The proxy is not answering")
    await expect(tab.locator("#failed")).to_contain_text("1 of 1 reply")
    async with live("sesame-seed", port):
        await expect(tab.locator("#trouble")).to_be_hidden()
        await expect(tab.locator("#empty")).to_contain_text("No replies yet")
