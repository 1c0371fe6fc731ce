"""Remove Kimi K3's end-of-message marker where it ends a streamed text. Anywhere else the model has quoted it."""

import re

from swarm.formats import Format
from swarm.repairs.base import Repair, ServerFile
from swarm.repairs.flow import Flow, Try, changed
from swarm.wire import Reply
from swarm.wire.apis.writing import words
from swarm.wire.documents import encode_event, member, objects, parse_event

TERMINATOR = "<|close|>message<|sep|>"
# A slow tokenizer puts blanks beside special tokens.
_AT_THE_END = re.compile(r"<\|close\|>\s*message\s*<\|sep\|>\s*(?:<\|end_of_msg\|>\s*)?\Z")


class CutTerminator(Repair):
    name = flag = "terminator"
    description = "remove the end-of-message marker from the end of streamed text"
    cures = ("parser_leak",)
    cost = "Text that may begin the marker waits for the next event."
    counter = "terminators_removed", "End-of-message markers removed from streamed content"
    on_by_default = True
    family = "Kimi K3"
    server_file = ServerFile(
        name="k3-parser",
        # The plugin imports vLLM, so its folder is data and not a package.
        source="vllm_plugins/kimi_k3_terminator.py",
        summary="Stops Kimi K3's streamed content at the end-of-message marker.",
        effect="It keeps Kimi K3's end-of-message marker out of streamed content.\nIt takes the place of "
        "--tool-call-parser kimi_k3. Keep --enable-auto-tool-choice and --reasoning-parser kimi_k3.",
        cures=("parser_leak",),
        arguments=lambda path: ("--tool-parser-plugin", str(path), "--tool-call-parser", path.stem),
    )

    def fits(self, format: Format | None) -> bool:
        return bool(format and format.turn_close == TERMINATOR)

    def applies(self, flow: Flow) -> bool:
        return flow.request.get("stream") is True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        text = without_terminator(sent.answer.text)
        return None if text == sent.answer.text else changed(sent.answer, text=text)


class ChoiceTerminators:
    """The same repair for a stream with several choices, which no other repair of replies touches."""

    def __init__(self) -> None:
        self._held: dict[str, str] = {}

    def from_event(self, event: bytes) -> bytes:
        document, is_changed = parse_event(event) if self._held or b"<" in event else {}, False
        for choice in objects(document.get("choices")):
            index, delta = str(choice.get("index")), member(choice, "delta")
            text = self._held.pop(index, "") + (own := words(delta.get("content")))
            if choice.get("finish_reason"):
                text = without_terminator(text)
            elif (start := terminator_start(text)) is not None:
                text, self._held[index] = text[:start], text[start:]
            if text != own:
                choice["delta"], is_changed = delta | {"content": text}, True
        return encode_event(document) if is_changed else event


def without_terminator(text: str) -> str:
    return _AT_THE_END.sub("", text)


def terminator_start(text: str) -> int | None:
    """Where the text ends in the marker, or in its beginning."""
    for start in (text.rfind("<|close|>"), text.rfind("<")):
        if start >= 0 and f"{TERMINATOR}<|end_of_msg|>".startswith("".join(text[start:].split())):
            return start
    return None
