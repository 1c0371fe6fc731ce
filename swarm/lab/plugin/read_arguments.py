"""Judge command lines as `vllm serve` would, and start nothing. It reads one JSON file and writes another."""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import Any


def refusal(parser: Any, command: Any, words: list[str]) -> str:
    complaints = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaints):
            arguments = parser.parse_args(words)
            command.validate(arguments)
            _check_parser_names(arguments)
    except SystemExit:
        return complaints.getvalue().partition(": error: ")[2].strip() or "it exits without serving"
    except Exception as error:  # vLLM's checks raise many kinds
        return str(error) or type(error).__name__
    return ""


def _check_parser_names(arguments: Any) -> None:
    """vLLM looks a reasoning parser up only when its engine starts."""
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    if arguments.tool_parser_plugin:
        ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
    if arguments.reasoning_parser_plugin:
        ReasoningParserManager.import_reasoning_parser(arguments.reasoning_parser_plugin)
    for kind, name, manager in (
        ("tool-call", arguments.enable_auto_tool_choice and arguments.tool_call_parser, ToolParserManager),
        ("reasoning", arguments.reasoning_parser, ReasoningParserManager),
    ):
        if name and name not in (known := manager.list_registered()):
            raise ValueError(f"there is no {kind} parser `{name}`. It has {', '.join(known)}")


def main(question: Path, answer: Path) -> None:
    try:
        from vllm.entrypoints.cli import serve
    except ImportError as error:
        answer.write_text(json.dumps({"trouble": str(error), "is_broken": True}), encoding="utf-8")
        return
    # A release that keeps these elsewhere must end the check, and not seem to refuse each line.
    import vllm.reasoning
    import vllm.tool_parsers  # noqa: F401

    parser, command = serve.FlexibleArgumentParser(), serve.ServeSubcommand()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    refusals = [refusal(parser, command, words) for words in json.loads(question.read_bytes())]
    answer.write_text(json.dumps({"refusals": refusals}), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
