"""Learn a format from a running server, which renders the probes with the template that it really uses."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from swarm.formats.format import Format, FormatRefused
from swarm.formats.learning import RenderFailed, learn
from swarm.formats.learning.check import misreads_probe_call, render_call
from swarm.formats.learning.probes import FIRST_CALL, Render
from swarm.formats.sandbox import learn_in_sandbox
from swarm.formats.writer import write_calls
from swarm.text import one_line
from swarm.wire import assemble
from swarm.wire.client import is_turned_away
from swarm.wire.token_sources import TokenSource

_Result = TypeVar("_Result")

# With these the template refused one conversation. vLLM has answered with each.
_REJECTIONS = (400, 422, 500)


class TurnedAway(FormatRefused):
    """The server was down or busy, or refused the key. Another try may succeed."""


async def learn_from_server(source: TokenSource, model: str) -> Format:
    """From the template itself where the server gives it, or else from 10 to 20 prompts. Nothing is generated."""
    try:
        if template := source.template():
            return await asyncio.to_thread(learn_in_sandbox, template.text, model, template.special_tokens)
        return await _probing(source, model, lambda render: learn(render, model or "served"))
    except FormatRefused as refusal:
        raise type(refusal)(f"No format was learned from the template of {source.client.endpoint}. {refusal}") from None


async def server_contradicts(source: TokenSource, model: str, format: Format) -> bool:
    """Whether the server renders a call that `format` cannot read. It takes one prompt."""
    if source.template():
        forms = (await learn_from_server(source, model)).calls
        return bool(forms) and misreads_probe_call(format, write_calls(forms[0], [FIRST_CALL.raw]))
    return await _probing(source, model, lambda render: misreads_probe_call(format, render_call(format, render)))


async def _probing(source: TokenSource, model: str, work: Callable[[Render], _Result]) -> _Result:
    """The learner chooses each probe by the last, and knows nothing of event loops, so it gets a thread."""
    loop = asyncio.get_running_loop()
    pending: list[Future[str]] = []
    is_over = False

    def render(request: dict[str, Any]) -> str:
        if is_over:
            raise TurnedAway("Learning was cancelled.")
        pending.append(asyncio.run_coroutine_threadsafe(_render(source, {"model": model} | request), loop))
        return pending[-1].result()

    try:
        return await asyncio.to_thread(work, render)
    finally:
        is_over = True
        for request in pending:
            request.cancel()


async def _render(source: TokenSource, request: dict[str, Any]) -> str:
    answer = await source.prompt_text(request)
    if isinstance(answer, str):
        return answer
    if answer is None or answer.status == 200:
        raise FormatRefused("The server does not render prompts.")
    failure = one_line(assemble(answer).error or "")
    if answer.status in _REJECTIONS:
        raise RenderFailed(failure)
    raise (TurnedAway if is_turned_away(answer) else FormatRefused)(
        f"It rendered no prompt, as vLLM's /tokenize does: {failure}"
    )
