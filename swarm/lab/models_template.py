"""Serve a model's own chat template, if the scripted model can read the prompts that it gives.

Otherwise the lab says so, and serves its own template in the same format. Of the 63 templates in llama-cpp-python
0.3.38 that give a format with calls, 57 read back, and with 55 the model does all four kinds of generated task.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from swarm.formats import Format, OutputReader
from swarm.lab.family import Family
from swarm.lab.framing_probe import ONE_QUESTION, find_framing
from swarm.lab.templates import with_variables

_SWITCHES = ("", "enable_thinking", "thinking")


def with_models_template(format: Format, source: str, special_tokens: Mapping[str, str]) -> Family | None:
    """A template that leaves thinking off by default gets it switched on, since that is where replies get lost."""
    from swarm.formats.jinja import renderer
    from swarm.formats.learning import RenderFailed

    # The lab's tokenizer has special tokens of its own, which the template must not see.
    own = {"bos_token": "", "eos_token": format.end_token(), **special_tokens}
    template = with_variables(source, **{name: token for name, token in own.items() if name.isidentifier()})
    render_request = renderer(template, {})

    def render(messages: list[dict[str, Any]], tools: list[dict[str, Any]], switch: str) -> str:
        asked = {"add_generation_prompt": True, "chat_template_kwargs": {switch: True} if switch else {}}
        try:
            return render_request({"messages": messages, "tools": tools, **asked})
        except RenderFailed:
            return ""

    switch = ""
    if format.thinking:
        prompts = {each: render(*ONE_QUESTION, each) for each in _SWITCHES}
        switch = next((each for each in _SWITCHES if prompts[each] != prompts[""]), "")
        tail = prompts[switch].rpartition(ONE_QUESTION[0][0]["content"])[2]
        if (state := OutputReader(format).prompt_state(tail)) == "closes":
            return None
        format = replace(format, thinking=replace(format.thinking, prompt=state))
    if not (framing := find_framing(format, lambda messages, tools: render(messages, tools, switch))):
        return None
    return Family.with_tokens_of(
        format,
        render(*ONE_QUESTION, switch),
        framing=framing,
        template=template,
        template_origin="the model's",
        thinking_switch=switch,
    )
