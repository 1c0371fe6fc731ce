"""Keep Kimi K3's end-of-message marker out of streamed content.

When the model ends a turn with `<|close|>message<|sep|>` and has not closed its response first, vLLM's parser streams
that marker as text. This parser holds the marker back for as long as it ends the text. If more text follows, the model
has only quoted it.

    vllm serve ... --tool-parser-plugin THIS_FILE --tool-call-parser kimi_k3_terminator

It builds on private parts of vLLM's own parser, and is tested with vLLM 0.28.0 and 0.35.0.
"""

from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.kimi_k3_tool_parser import KimiK3ToolParser


class TerminatorParser(KimiK3ToolParser):  # type: ignore[misc]
    def _extract_response_content(self, current_text: str) -> str | None:
        # With `partial`, the start of a marker at the very end of the text matches too.
        marker = self._message_close_re.search(current_text, partial=True)
        while marker and current_text[marker.end() :].strip():
            marker = self._message_close_re.search(current_text, marker.end(), partial=True)
        if marker:
            current_text = current_text[: marker.start()] + ("" if marker.partial else self.response_close)
        content: str | None = super()._extract_response_content(current_text)
        return content


ToolParserManager.register_module("kimi_k3_terminator", module=TerminatorParser)
