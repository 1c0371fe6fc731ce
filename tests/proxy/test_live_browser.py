"""The live page in Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from swarm.record import SCRIPTED_NOTICE
from swarm.repairs.settings import NO_REPAIRS
from tests.proxy.test_live import REQUEST, TOKEN, record_stops
from tests.support.bad_replies import SOUND, THOUGHT
from tests.support.model_turns import Turn, play, request_for
from tests.support.server import chat_answer, error_answer, json_answer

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


async def test_the_printed_address_opens_a_page_that_fills_by_itself_and_keeps_text_inert(tab, server, proxied):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    text = f"{MARKUP}\u202e\x1b{'w' * 500}"
    healthy = {"model": "swarm-lab/k2", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    server.play(*[json_answer(healthy)] * 7, chat_answer(text, text, [("id", text, text)], raw=text))
    async with proxied(NO_REPAIRS, page_token=TOKEN) as (proxy, send):
        await tab.goto(proxy.page_url)
        await expect(tab.locator("#empty")).to_contain_text(proxy.url)
        for _ in range(7):
            await send(REQUEST | {"stream": False})
        await send(REQUEST | {"model": MARKUP, "return_token_ids": True})
        await tab.locator("#failures summary").click()
        await expect(tab.locator("#empty")).to_be_hidden()
        await expect(tab.locator("#first-line")).to_have_text("The server failed 1 of 8 requests. 1 reached clients.")
        await expect(tab.locator("#failed")).to_contain_text("12.5%1 of 8 requests")
        await expect(tab.locator("#notice")).to_have_text(SCRIPTED_NOTICE)
        await expect(tab.locator("#causes")).to_contain_text("1 of 1 failure")
        await expect(tab.locator(".model")).to_have_text(MARKUP)
        await expect(tab.locator(".raw")).to_have_text(rf"{MARKUP}\u202e\x1b{'w' * 500}")
        await expect(tab.locator(".received dd").first).to_contain_text(MARKUP)
        assert await tab.locator("main img, main script, main a[href='//x']").count() == 0
        assert await tab.evaluate("window.ran") is None
        assert (await tab.locator("#bars .bad_reply.some").bounding_box())["height"] > 50

        await tab.get_by_text("Copy command").click()
        await expect(tab.locator(".copy")).to_have_text("Copied")
        link = await tab.locator(".download").get_attribute("href")
        assert f"'{link}' &&\n  swarm isolate" in await tab.evaluate("navigator.clipboard.readText()")
        async with tab.expect_download() as started:
            await tab.get_by_text("Download request").click()
        assert (await (await started.value).path()).read_bytes() == server.requests[-1]

        await tab.set_viewport_size({"width": 320, "height": 700})
        assert await tab.evaluate("document.documentElement.scrollWidth") <= 320
    assert all(url.startswith(proxy.page_url.partition("?")[0]) for url in asked)
    assert (await tab.context.cookies(), "sesame" in await tab.content()) == ([], False)


async def test_a_refresh_leaves_the_reader_where_they_are(tab, server, proxied):
    server.play(chat_answer("the first"), chat_answer("Hm."))
    async with proxied(NO_REPAIRS) as (proxy, send):
        await send(REQUEST)
        await tab.goto(proxy.page_url)
        first = tab.locator("#failures details", has_text="the first")
        await first.locator("summary").click()
        await (reasoning := first.locator("dd").first).select_text()
        await reasoning.hover()
        place = (await first.bounding_box())["y"]
        for _ in range(60):
            await send(REQUEST)
        await expect(first).to_contain_text("no longer holds this failure")
        await expect(first.locator(".isolate")).to_be_hidden()
        await expect(reasoning).to_be_visible()
        assert await tab.evaluate("getSelection().toString().trim()") == "the first"
        assert (await first.bounding_box())["y"] == pytest.approx(place, abs=2)


async def test_the_page_shows_yesterday_each_step_of_a_cure_and_a_server_that_is_down(tab, server, proxied, tmp_path):
    record_stops(tmp_path, 1.5)
    play(server, "chat", Turn(THOUGHT), SOUND, error_answer(404, "No."))
    async with proxied(out=tmp_path) as (proxy, send):
        await tab.goto(proxy.page_url)
        await expect(tab.get_by_role("button", name="30 days")).to_have_attribute("aria-pressed", "true")
        await expect(tab.locator("#failed")).to_contain_text("1 of 1 request")
        for _ in range(2):
            await send(request_for("chat"))
        await expect(tab.locator(".outcome")).to_have_text(["error delivered", "cured", "bad reply delivered"])
        steps = tab.locator("#failures details").nth(1).locator(".steps > li")
        await expect(steps).to_contain_text([THOUGHT, "Further try by --recover: healthy", "The client received"])
        await expect(tab.locator("#cured")).to_contain_text("1 of 3 requests")
        await tab.get_by_role("button", name="Hour").click()
        await expect(tab.locator("#cured")).to_contain_text("1 of 2 requests")
        await tab.locator("#filter").select_option("unknown")
        await expect(tab.locator("#failures .name:visible")).to_have_text(["unknown"] * 2)
        await expect(tab.locator("#down")).to_be_hidden()
        server.stop()
        await expect(tab.locator("#down")).to_contain_text(f"{server.port} is down")


async def test_with_a_password_the_page_works_and_tells_when_the_proxy_is_gone_and_back(tab, server, proxied):
    server.play(chat_answer("Hm."))
    async with proxied(NO_REPAIRS, page_token="sesame-seed") as (proxy, send):
        await send(REQUEST)
        port = int(proxy.url.removesuffix("/v1").rpartition(":")[2])
        # This stands for the browser's password box.
        await tab.goto(f"http://anyone:sesame-seed@127.0.0.1:{port}/swarm/")
        await expect(tab.locator("#failures summary")).to_be_visible()
        assert "sesame-seed" not in await tab.content()
    await expect(tab.locator("#trouble")).to_contain_text("The proxy is not answering")
    await expect(tab.locator("#failed")).to_contain_text("1 of 1 request")
    async with proxied(port=port, page_token="sesame-seed"):
        await expect(tab.locator("#trouble")).to_be_hidden()
        await expect(tab.locator("#empty")).to_contain_text("No requests in the last hour")
