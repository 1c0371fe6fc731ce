"""The lab's own chat templates. Three have their makers' shape, and one writes any other format."""

import re
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from swarm.formats import FORMATS, Format, Thinking
from swarm.lab.family import Family
from swarm.lab.framing import Framing


def with_own_template(format: Format) -> Family:
    if format.thinking and format.thinking.prompt == "closes":
        format = replace(format, thinking=replace(format.thinking, prompt="opens"))
    return Family.with_tokens_of(
        format,
        "<|lab_turn|><|lab_end|>",
        template=with_variables(_source("any-format"), family=_in_full(format)),
        framing=_framing("<|lab_turn|>{}\n", "<|lab_end|>", assistant_header="<|lab_turn|>assistant"),
        thinking_switch="enable_thinking" if format.thinking else "",
    )


def with_variables(template: str, **values: object) -> str:
    """JSON is a Jinja literal too, but for `null`, which is undefined there and so just as false."""
    return "".join(f"{{% set {k} = {msgspec.json.encode(v).decode()} %}}" for k, v in values.items()) + template


def _in_full(value: object) -> object:
    """A format's own JSON leaves out the defaults."""
    if isinstance(value, msgspec.Struct):
        return {name: _in_full(member) for name, member in msgspec.structs.asdict(value).items()}
    return list(map(_in_full, value)) if isinstance(value, tuple) else value


def _source(name: str) -> str:
    return files(__package__).joinpath(f"{name}.jinja").read_text(encoding="utf-8")


def _framing(header: str, end: str, **others: str) -> Framing:
    """`header` has a slot for the role. `others` are the fields that do not follow from it."""
    usual = {
        "user_open": re.escape(header.format("user")),
        "result_open": re.escape(header.format("tool")),
        "assistant_header": header.format("assistant"),
        **dict.fromkeys(("user_close", "result_close"), re.escape(end)),
    }
    return msgspec.convert(usual | others, Framing)


_KIMI_K2 = Family(
    format=FORMATS["kimi-k2"],
    template=_source("kimi-k2"),
    framing=_framing(
        "<|im_{0}|>{0}<|im_middle|>", "<|im_end|>", result_open=r"<\|im_system\|>tool<\|im_middle\|>## Return of .*\n"
    ),
    model_type="kimi_k2",
    special_tokens=("<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"),
    plain_tokens=FORMATS["kimi-k2"].markers,
)
_KIMI_K3 = Family(
    format=FORMATS["kimi-k3"],
    template=_source("kimi-k3"),
    framing=_framing('<|open|>message role="{}"<|sep|>', "<|close|>message<|sep|><|end_of_msg|>"),
    model_type="kimi_k2",  # gives the same ids as K3's own type, which needs a whole multimodal config
    special_tokens=("<|end_of_msg|>", *FORMATS["kimi-k3"].markers),
)
_QWEN3 = Family(
    # This template always opens the thinking, and its model closes it on the same line.
    format=replace(FORMATS["qwen3"], thinking=Thinking(open="<think>\n", close="</think>\n\n", prompt="opens")),
    template=_source("qwen3"),
    framing=_framing(
        "<|im_start|>{}\n",
        "<|im_end|>",
        result_open=r"<\|im_start\|>user\n<tool_response>\n",
        result_close=r"\n</tool_response><\|im_end\|>",
    ),
    special_tokens=("<|im_end|>", "<|im_start|>"),
    plain_tokens=(*FORMATS["qwen3"].markers, "<tool_response>", "</tool_response>"),
)
IN_MAKERS_SHAPE = {family.name: family for family in (_KIMI_K2, _KIMI_K3, _QWEN3)}
