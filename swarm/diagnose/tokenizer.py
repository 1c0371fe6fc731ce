"""Moved to `swarm.formats.tokenizer`."""

from swarm.formats.tokenizer import Decoder, load_decoder

__all__ = ["Decoder", "load_decoder"]
