"""Tell an engine by the fields of its replies."""

import re

_SIGNS = {
    "vLLM": rb'"system_fingerprint": ?"vllm|"(?:prompt_token_ids|output_messages)":',
    "SGLang": rb'"(?:sglext|matched_stop)":',
    "llama.cpp": rb'"system_fingerprint": ?"b\d|"timings":',
    "Ollama": rb'"system_fingerprint": ?"fp_ollama|"done_reason":',
}


def engine_in(response: bytes) -> str | None:
    """The engine's name, as its `TokenSource` gives it."""
    return next((engine for engine, sign in _SIGNS.items() if re.search(sign, response)), None)
