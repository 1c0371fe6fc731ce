"""What a user says of a model's format. Every command's settings have these fields."""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from swarm.errors import UsageError
from swarm.formats.format import Format
from swarm.formats.shipped import format_named
from swarm.formats.sources import find_format
from swarm.formats.tokenizer import Decoder, load_decoder

_Source: TypeAlias = str | None


class FormatChoice(msgspec.Struct, frozen=True, kw_only=True):
    """Without any of these, the format is found from the server, the model's name or its output."""

    tokenizer: Annotated[
        _Source, Meta(description="The model's folder or Hugging Face id, for its tokens and its format.")
    ] = None
    dialect: Annotated[_Source, Meta(description="The model's family. Default: detect it.")] = None
    format: Annotated[_Source, Meta(description="A format that `swarm format --json` saved, or a shipped name.")] = None
    chat_template: Annotated[_Source, Meta(description="A chat template's file, to learn the format from.")] = None

    def __post_init__(self) -> None:
        try:
            if self.dialect:
                format_named(self.dialect)
        except UsageError as error:
            raise ValueError(str(error)) from None

    def format_fields(self) -> dict[str, str | None]:
        """The four fields alone, to build other settings with."""
        return {name: getattr(self, name) for name in FormatChoice.__struct_fields__}

    def given_format(self) -> Format | None:
        """From the first that is given of `format`, `chat_template`, `dialect` and the tokenizer's template."""
        if self.dialect and not (self.format or self.chat_template):
            return format_named(self.dialect)
        return find_format(format_file=self.format, chat_template=self.chat_template, tokenizer=self.tokenizer)

    def decoder(self) -> Decoder | None:
        return load_decoder(self.tokenizer) if self.tokenizer else None
