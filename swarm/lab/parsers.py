"""The parsers of vLLM that read each shipped format."""

from typing import NamedTuple

from swarm.formats import FORMATS, Format


class ParserNames(NamedTuple):
    tool: str = ""
    reasoning: str = ""


_PARSERS = {
    "deepseek-r1": ParserNames("deepseek_v3", "deepseek_r1"),
    "deepseek-v3": ParserNames("deepseek_v3"),
    "deepseek-v3.1": ParserNames("deepseek_v31", "deepseek_v3"),
    "deepseek-v3.2": ParserNames("deepseek_v32", "deepseek_v3"),
    "deepseek-v4": ParserNames("deepseek_v4", "deepseek_v4"),
    "gemma4": ParserNames("gemma4", "gemma4"),
    "glm": ParserNames("glm47", "glm45"),
    "glm-4.5": ParserNames("glm45", "glm45"),
    "kimi-k2": ParserNames("kimi_k2", "kimi_k2"),
    "kimi-k3": ParserNames("kimi_k3", "kimi_k3"),
    "minimax-m2": ParserNames("minimax_m2", "minimax_m2"),
    "mistral": ParserNames("mistral", "mistral"),
    "qwen3": ParserNames("hermes", "qwen3"),
    "qwen3-coder": ParserNames("qwen3_coder"),
    "qwen3-instruct": ParserNames("hermes"),
    "qwen3.5": ParserNames("qwen3_coder", "qwen3"),
}


def usual_parsers(format: Format) -> ParserNames:
    """Those of a shipped format that writes the same. A name is empty where there is none."""
    known = sorted(_PARSERS, key=lambda name: (name != format.name, name))
    alike = [name for name in known if _call_shape(FORMATS[name]) == _call_shape(format)]
    thinks_alike = (name for name in alike if format.thinking and _think_shape(FORMATS[name]) == _think_shape(format))
    if name := next(thinks_alike, None):
        return _PARSERS[name]
    return ParserNames(_PARSERS[alike[0]].tool) if alike else ParserNames()


def format_read_by(tool_parser: str | None) -> Format | None:
    """A shipped format whose calls this parser reads."""
    return next((FORMATS[name] for name, parsers in _PARSERS.items() if parsers.tool == tool_parser), None)


def _call_shape(format: Format) -> list[str]:
    return ["".join(form.section.replace("{calls}", form.call + form.argument).split()) for form in format.calls[:1]]


def _think_shape(format: Format) -> tuple[str, str] | None:
    return (format.thinking.open.strip(), format.thinking.close.strip()) if format.thinking else None
