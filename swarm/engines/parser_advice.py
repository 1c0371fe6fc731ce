"""Tell from judged replies that a server's parsers do not fit its model, and name the flags that do."""

import shlex
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from swarm.diagnose import JudgedAttempt
from swarm.formats import FORMATS, Format, calls_in, reader_of
from swarm.formats.detection import detect_format
from swarm.formats.patterns import SLOT
from swarm.formats.quoting import without_quotes
from swarm.lab.parsers import FIRST_VLLM_WITH, PARSERS, usual_parsers
from swarm.record import Attempt
from swarm.wire import parse_arguments

# The right parser slips now and then. A wrong one reads no reply at all.
_FEWEST_MISREAD = 2
# What vLLM, llama.cpp and Ollama say when they refuse tools for want of a parser.
_NO_PARSER = ("--tool-call-parser", "--enable-auto-tool-choice", "--jinja", "does not support tools")
_THINKING_ENDS = {format.thinking.close.strip() for format in FORMATS.values() if format.thinking}


class ParserAdvice(msgspec.Struct, frozen=True, kw_only=True):
    """It holds no word of the server or the model, so it can be published."""

    problem: str
    remedy: str
    flags: tuple[str, ...] = ()
    """All the parser flags to start this engine with. Empty where they are unknown."""

    @property
    def text(self) -> str:
        return f"{self.problem} {self.remedy}"


def parser_advice(
    judged: Iterable[JudgedAttempt], format: Format | None, engine: str | None, version: str | None
) -> ParserAdvice | None:
    """None unless the server never reads the model's calls, or never its thinking. Raw tokens help, but text will do.

    `format` is the model's as far as it is known, and `engine` is as a `TokenSource` names it.
    """
    replies = list(judged)
    attempts = [each.attempt for each in replies]
    unread = _unread_calls(replies, format)
    problems = {
        "The server takes no tools.": _refuses_tools(attempts),
        "The server reads none of the model's calls.": bool(unread),
        "The server does not tell the model's thinking from its answer.": _misreads_thinking(replies, format),
    }
    if not (problem := " ".join(text for text, is_seen in problems.items() if is_seen)):
        return None
    format = format or next((detect_format(each.reply.model) for each in attempts if each.reply.model), None)
    thinks = any(_is_split(each) or _closes_thinking(_output(each), format) for each in attempts)
    written = _format_written(unread[0], format, thinks=thinks) if unread else format
    remedy, flags = _remedy(written, engine, version)
    return ParserAdvice(problem=problem, remedy=remedy, flags=tuple(flags))


def _refuses_tools(attempts: Sequence[Attempt]) -> bool:
    return any(words in (each.reply.error or "") for each in attempts for words in _NO_PARSER)


def _unread_calls(replies: Sequence[JudgedAttempt], format: Format | None) -> list[str]:
    """The outputs that hold a call, if no call arrived whole. A forced one says nothing, since a grammar makes it."""
    unread = []
    for each in replies:
        attempt, cause = each.attempt, each.verdict.cause
        if attempt.terms and attempt.terms.tool_choice in ("none", "required"):
            continue
        is_whole = any(call.name and parse_arguments(call.arguments) for call in attempt.reply.calls)
        if is_whole and cause not in ("parser_dropped", "call_in_text"):
            return []
        is_unread = cause in ("parser_dropped", "parser_leak", "call_in_text", "call_in_reasoning", "unknown")
        if is_unread and _holds_call(_output(attempt), format):
            unread.append(_output(attempt))
    return unread if len(unread) >= _FEWEST_MISREAD else []


def _holds_call(output: str, format: Format | None) -> bool:
    calls = reader_of(format).read(output).calls if format else ()
    return any(call.closed and not call.bad_id for call in calls) or bool(calls_in(output, format))


def _misreads_thinking(replies: Sequence[JudgedAttempt], format: Format | None) -> bool:
    def is_misread(each: JudgedAttempt) -> bool:
        attempt, reply = each.attempt, each.attempt.reply
        if each.verdict.cause == "answer_in_reasoning" or _closes_thinking(reply.reasoning + reply.text, format):
            return True
        # A server may strip the markers, and leave the thinking in the text.
        written = reader_of(format).read(attempt.generated) if format and attempt.generated else None
        thought = written.reasoning.strip() if written and written.closed_thinking else ""
        return bool(thought) and thought in reply.text

    if any(_is_split(each.attempt) for each in replies):
        return False
    answered = [each for each in replies if each.attempt.reply.error is None]
    # A model that does not think may still mention a marker.
    return len([*filter(is_misread, answered)]) >= max(_FEWEST_MISREAD, len(answered) / 4)


def _is_split(attempt: Attempt) -> bool:
    return bool(attempt.reply.reasoning.strip() and (attempt.reply.text.strip() or attempt.reply.calls))


def _closes_thinking(output: str, format: Format | None) -> bool:
    ends = _THINKING_ENDS | {format.thinking.close.strip()} if format and format.thinking else _THINKING_ENDS
    return any(end in output and end in without_quotes(output) for end in ends)


def _output(attempt: Attempt) -> str:
    return attempt.generated or attempt.reply.reasoning + attempt.reply.text


def _format_written(output: str, known: Format | None, *, thinks: bool) -> Format | None:
    """The format whose usual call this is. A model's name or its template can suggest another than it writes."""

    def distance(format: Format) -> tuple[int, bool, bool, bool]:
        form = format.calls[0]
        literals = SLOT.split(f"{form.section}{{calls}}{form.call}{{calls}}{form.argument}")[::2]
        missing = sum(literal.strip() not in output for literal in literals)
        return missing, thinks and not format.thinking, format is not known, bool(format.thinking) != thinks

    candidates = (format for format in (known, *FORMATS.values()) if format and format.calls)
    fitting = (format for format in candidates if _reads_whole_call(replace(format, calls=format.calls[:1]), output))
    return min(fitting, key=distance, default=known)


def _reads_whole_call(format: Format, output: str) -> bool:
    calls = reader_of(format).read(output).calls
    return any(call.closed and not call.malformed and parse_arguments(call.arguments) for call in calls)


def _remedy(format: Format | None, engine: str | None, version: str | None) -> tuple[str, list[str]]:
    if engine == "llama.cpp":
        flags = ["--jinja", "--reasoning-format", "deepseek"]
        advice = "It builds its parser from the chat template, so give `--chat-template-file` if the GGUF's is wrong."
        return f"Start llama.cpp with `{shlex.join(flags)}`. {advice}", flags
    if engine == "Ollama":
        return "Ollama has no such flags. The `TEMPLATE` or `PARSER` of the model's Modelfile must fit the model.", []
    if not format:
        return "The right parsers are unknown, because the model's format is. `swarm format` can learn it.", []
    if engine in PARSERS:
        return _flags_for(format, engine, version)
    texts = dict.fromkeys(_flags_for(format, name, None)[0] for name in PARSERS)
    return " ".join(["The server does not say which engine it is.", *texts]), []


def _flags_for(format: Format, engine: str, version: str | None) -> tuple[str, list[str]]:
    tool, reasoning = usual_parsers(format, PARSERS[engine])
    if not tool:
        return "The right parsers are unknown: none that swarm knows of reads this model's format.", []
    if engine == "vLLM" and (first := FIRST_VLLM_WITH.get(tool)) and _is_older(version, first):
        return f"The right parsers are unknown for this release of vLLM. Release {first} has `{tool}`.", []
    flags = [*(["--enable-auto-tool-choice"] if engine == "vLLM" else []), "--tool-call-parser", tool]
    if reasoning:
        flags += ["--reasoning-parser", reasoning]
        return f"Start {engine} with `{shlex.join(flags)}`.", flags
    rest = "The right reasoning parser is unknown." if format.thinking else "Give it no reasoning parser."
    return f"Start {engine} with `{shlex.join(flags)}`. {rest}", flags


def _is_older(version: str | None, release: str) -> bool:
    try:
        return Version(Version(version or "").base_version) < Version(release)
    except InvalidVersion:
        return False
