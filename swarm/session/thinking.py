"""The tokens from which a model can go on after a reply's thinking, on `/v1/completions`."""

from swarm.diagnose.verdicts import PROMPT_TAIL_TOKENS
from swarm.formats import Format, reader_of
from swarm.session.examiner import Examiner
from swarm.wire import Reply
from swarm.wire.apis import CHAT, AgentApi
from swarm.wire.documents import Json


async def prompt_of(examiner: Examiner, api: AgentApi, request: Json, reply: Reply) -> list[int] | None:
    """Rendering does not always give what the route itself does, so it is trusted only if the counts agree."""
    if prompt := reply.prompt_token_ids:
        return prompt
    twin, billed = api.as_chat(request), reply.usage.prompt_tokens
    prompt = await examiner.source.render(CHAT if twin else api, twin or request) if billed else None
    return prompt if prompt and len(prompt) == billed else None


async def thinking_after(
    examiner: Examiner, prompt: list[int], thought: str, format: Format, model: str | None
) -> list[int] | None:
    """The tokens of `thought`, opened unless the prompt does that. None if the prompt allows no thinking."""
    tail = await examiner.decode(prompt[-PROMPT_TAIL_TOKENS:], model)
    if tail is None or not format.thinking or (state := reader_of(format).prompt_state(tail)) == "closes":
        return None
    return await examiner.source.encode(thought if state == "opens" else format.thinking.open + thought, model)
