"""The parsers that read each shipped format. The names are those of vLLM 0.19.1 to 0.36.0, and of SGLang 1.0.1."""

from collections.abc import Mapping
from typing import NamedTuple

from swarm.formats import FORMATS, Format


class ParserNames(NamedTuple):
    tool: str = ""
    reasoning: str = ""


# For each format: vLLM's tool and reasoning parsers, and then SGLang's.
_NAMES = {
    "deepseek-r1": ("deepseek_v3", "deepseek_r1", "deepseekv3", "deepseek-r1"),
    "deepseek-v3": ("deepseek_v3", "", "deepseekv3", ""),
    "deepseek-v3.1": ("deepseek_v31", "deepseek_v3", "deepseekv31", "deepseek-v3"),
    "deepseek-v3.2": ("deepseek_v32", "deepseek_v3", "deepseekv32", "deepseek-v3"),
    "deepseek-v4": ("deepseek_v4", "deepseek_v4", "deepseekv4", "deepseek-v4"),
    "deepseek-v4.1": ("deepseek_v41", "deepseek_v41", "deepseekv41", "deepseek-v41"),
    "gemma4": ("gemma4", "gemma4", "gemma4", "gemma4"),
    "glm": ("glm47", "glm45", "glm47", "glm45"),
    "glm-4.5": ("glm45", "glm45", "glm", "glm45"),
    "gpt-oss": ("openai", "openai_gptoss", "gpt-oss", "gpt-oss"),
    "kimi-k2": ("kimi_k2", "kimi_k2", "kimi_k2", "kimi_k2"),
    "kimi-k3": ("kimi_k3", "kimi_k3", "kimi_k3", "kimi_k3"),
    "llama3": ("llama3_json", "", "llama3", ""),
    "llama4": ("llama4_pythonic", "", "pythonic", ""),
    "minimax-m2": ("minimax_m2", "minimax_m2", "minimax-m2", "minimax"),
    "minimax-m3": ("minimax_m3", "minimax_m3", "minimax-m3", "minimax-m3"),
    "mistral": ("mistral", "mistral", "mistral", "mistral"),
    "qwen3": ("hermes", "qwen3", "qwen", "qwen3"),
    "qwen3-coder": ("qwen3_coder", "", "qwen3_coder", ""),
    "qwen3-instruct": ("hermes", "", "qwen", ""),
    "qwen3.5": ("qwen3_coder", "qwen3", "qwen3_coder", "qwen3"),
}
PARSERS = {
    "vLLM": {format: ParserNames(*names[:2]) for format, names in _NAMES.items()},
    "SGLang": {format: ParserNames(*names[2:]) for format, names in _NAMES.items()},
}
FIRST_VLLM_WITH = {"deepseek_v4": "0.21.0", "kimi_k3": "0.28.0", "minimax_m3": "0.28.0", "deepseek_v41": "0.35.0"}
"""The oldest tested release that has a parser, where that is not the oldest of all."""
# vLLM reads gpt-oss by the token ids of its real vocabulary.
_IN_THE_LAB = {format: names for format, names in PARSERS["vLLM"].items() if format != "gpt-oss"}


def usual_parsers(format: Format, table: Mapping[str, ParserNames] = _IN_THE_LAB) -> ParserNames:
    """Those of a shipped format that writes the same. A name is empty where there is none."""
    known = sorted(table, key=lambda name: (name != format.name, name))
    alike = [name for name in known if _call_shape(FORMATS[name]) == _call_shape(format)]
    thinks_alike = (name for name in alike if format.thinking and _think_shape(FORMATS[name]) == _think_shape(format))
    if name := next(thinks_alike, None):
        return table[name]
    return ParserNames(table[alike[0]].tool) if alike else ParserNames()


def format_read_by(tool_parser: str | None) -> Format | None:
    """A shipped format whose calls this parser reads."""
    return next((FORMATS[name] for name, parsers in _IN_THE_LAB.items() if parsers.tool == tool_parser), None)


def _call_shape(format: Format) -> list[str]:
    return ["".join(form.section.replace("{calls}", form.call + form.argument).split()) for form in format.calls[:1]]


def _think_shape(format: Format) -> tuple[str, str] | None:
    return (format.thinking.open.strip(), format.thinking.close.strip()) if format.thinking else None
