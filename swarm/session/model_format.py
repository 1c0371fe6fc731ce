"""Settle what the model writes, from what the user gave or else from the server."""

import asyncio

from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.formats.format import FormatRefused
from swarm.formats.sandbox import learn_in_sandbox
from swarm.formats.server import learn_from_server
from swarm.formats.sources import find_format
from swarm.wire.client import Client
from swarm.wire.token_sources import TokenSource


def given_format(
    dialect: str | None, format: str | None, chat_template: str | None, tokenizer: str | None
) -> Format | None:
    """A tokenizer's template counts only where no family is named."""
    return find_format(
        format_file=format, chat_template=chat_template, tokenizer=None if dialect and not chat_template else tokenizer
    )


async def served_format(client: Client, model: str, source: TokenSource | None = None) -> Format | None:
    """The format of a model whose name does not tell its family, if the server's template gives one."""
    if detect_format(model):
        return None
    try:
        return await learn_served_format(client, model, source)
    except FormatRefused:
        return None


async def learn_served_format(client: Client, model: str, source: TokenSource | None) -> Format:
    """From the template itself where the server gives it, which takes no request, or else from what it renders."""
    if template := source and source.template():
        return await asyncio.to_thread(learn_in_sandbox, template.text, model, template.special_tokens)
    return await learn_from_server(client, model)
