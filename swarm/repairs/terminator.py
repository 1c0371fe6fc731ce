"""Remove Kimi K3's end-of-message marker where it ends a streamed text. Anywhere else the model has quoted it."""

import re

from swarm.formats import Format
from swarm.repairs.base import Repair, ServerFile
from swarm.repairs.flow import Flow, Try, changed
from swarm.wire import Reply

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
        arguments=lambda path: ("--tool-parser-plugin", str(path), "--tool-call-parser", path.stem),
    )

    def fits(self, format: Format | None) -> bool:
        return bool(format and format.turn_close == TERMINATOR)

    def applies(self, flow: Flow) -> bool:
        return flow.request.get("stream") is True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        text = without_terminator(sent.answer.text)
        return None if text == sent.answer.text or sent.answer.cut else changed(sent.answer, text=text)


def without_terminator(text: str) -> str:
    return _AT_THE_END.sub("", text)


def terminator_start(text: str) -> int | None:
    """Where the text ends in the marker, or in its beginning."""
    for start in (text.rfind("<|close|>"), text.rfind("<")):
        if start >= 0 and f"{TERMINATOR}<|end_of_msg|>".startswith("".join(text[start:].split())):
            return start
    return None
