"""`swarm format`"""

import json

import click

from swarm.cli.terminal import print_json, show
from swarm.errors import UsageError
from swarm.formats import Format, RawCall, write_turn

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
    from swarm.formats.server import learn_from_server
    from swarm.session.setup_check import choose_model, list_models
    from swarm.wire import Endpoint
    from swarm.wire.client import Client
    from swarm.wire.token_sources import identify

    async with Client(Endpoint(url)) as client:
        chosen = choose_model(model, await list_models(client))
        source, _ = await identify(client)
        return await learn_from_server(source, chosen)


def _show(format: Format) -> None:
    thinking = format.thinking
    rows = [
        ("Thinking", f"{_around(thinking.open, thinking.close)}  {_PROMPT[thinking.prompt]}" if thinking else "none")
    ]
    if format.text.open or format.text.close.strip():
        rows.append(("Text", _around(format.text.open, format.text.close)))
    if format.calls:
        form, others = format.calls[0], len(format.calls) - 1
        rows += [("Calls", _quoted(form.section))] * (form.section.strip() != "{calls}")
        rows += [("A call", _quoted(form.call) + f"  Other forms that are read: {others}." * bool(others))]
        rows += [("Its id", _quoted(form.id))] * bool(form.id)
        rows += [("An argument", _quoted(form.argument)) if form.argument else ("Arguments", "a JSON object")]
    else:
        rows.append(("A call", "not known"))
    rows.append(("End of turn", "  ".join(map(_quoted, format.end_tokens))))
    show(f"{format.name} ({format.origin})", style="bold")
    for label, value in rows:
        show(f"{label:13}{value}")
    calls = [_EXAMPLE_CALL] * bool(format.calls)
    show()
    show("A turn in this format", style="bold")
    show(write_turn(format, "REASONING", "TEXT", calls, prompt="neither") + format.end_token(after_calls=bool(calls)))
    for note in format.notes:
        show()
        show(note)


def _around(before: str, after: str) -> str:
    return f"{_quoted(before)}...{_quoted(after)}"


def _quoted(pattern: str) -> str:
    return json.dumps(pattern, ensure_ascii=False).replace('\\"', '"')[1:-1]
