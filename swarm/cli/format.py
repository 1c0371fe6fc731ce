"""`swarm format`"""

import json

import click

from swarm.cli.terminal import print_json, show
from swarm.errors import UsageError
from swarm.formats import CallForm, Format, RawCall, write_turn

_PROMPT = {
    "opens": "The prompt opens it.",
    "closes": "The prompt closes it, unless the request turns thinking on.",
    "neither": "The model opens it.",
}
_EXAMPLE_CALL = RawCall(name="search", arguments='{"query": "tide tables", "limit": 3}')


@click.command("format")
@click.argument("source")
@click.option("--model", help="The model to ask a server about. Default: the only one that it lists.")
@click.option("--json", "as_json", is_flag=True, help="Print the format as JSON, to save, edit and pass as --format.")
def command(source: str, model: str | None, as_json: bool) -> None:
    """Learn what a model writes from its chat template.

    SOURCE is a model's folder or Hugging Face id, a template file, a running server's URL, a saved format, or the
    name of a shipped one, such as qwen3.
    """
    if "://" in source:
        from swarm import eventloop

        format = eventloop.run(_from_server(source, model))
    elif model:
        raise UsageError("--model needs a server's URL as the source.")
    else:
        from swarm.formats.sources import format_from

        format = format_from(source)
    if as_json:
        print_json(format)
    else:
        _show(format)


async def _from_server(url: str, model: str | None) -> Format:
    from swarm import Endpoint, Target, open_session
    from swarm.formats.server import learn_from_server

    async with open_session(Target(Endpoint(url), model), learns_format=False) as session:
        return await learn_from_server(session.examiner.source, session.model)


def _show(format: Format) -> None:
    thinking, text, form = format.thinking, format.text, next(iter(format.calls), None)
    rows = {
        "Thinking": f"{_around(thinking.open, thinking.close)}  {_PROMPT[thinking.prompt]}" if thinking else "none",
        "Text": _around(text.open, text.close) if text.open or text.close.strip() else "",
        **(_call_rows(form, len(format.calls) - 1) if form else {"A call": "not known"}),
        "End of turn": "  ".join(map(_quoted, format.end_tokens)),
    }
    show(f"{format.name} ({format.origin})", style="bold")
    show("\n".join(f"{label:13}{value}" for label, value in rows.items() if value))
    calls = [_EXAMPLE_CALL] if form else []
    show()
    show("A turn in this format", style="bold")
    show(write_turn(format, "REASONING", "TEXT", calls, prompt="neither") + format.end_token(after_calls=bool(calls)))
    for note in format.notes:
        show()
        show(note)


def _call_rows(form: CallForm, others: int) -> dict[str, str]:
    return {
        "Calls": "" if form.section.strip() == "{calls}" else _quoted(form.section),
        "A call": _quoted(form.call) + (f"  Other forms that are read: {others}." if others else ""),
        "Its id": _quoted(form.id),
        "Arguments": f"each {_quoted(form.argument)}" if form.argument else "a JSON object",
    }


def _around(before: str, after: str) -> str:
    return f"{_quoted(before)}...{_quoted(after)}"


def _quoted(pattern: str) -> str:
    return json.dumps(pattern, ensure_ascii=False).replace('\\"', '"')[1:-1]
