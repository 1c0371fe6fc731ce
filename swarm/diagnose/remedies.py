"""What to do about a cause, for one user's engine, addresses and proxy."""

import shlex
from dataclasses import dataclass

from swarm.diagnose.vocabulary import CAUSES, RECORD_COMMAND, Cause, Remedy

_USUAL_ADDRESS = "http://localhost:8000"

_VLLM_PARSERS = Remedy(
    "In vLLM the flags are `--enable-auto-tool-choice`, `--tool-call-parser` and `--reasoning-parser`. "
    "`swarm parity` shows which releases parse this model well."
)
_PARSER_SETTINGS = {
    "vLLM": _VLLM_PARSERS,
    "SGLang": Remedy("In SGLang the flags are `--tool-call-parser` and `--reasoning-parser`."),
    "llama.cpp": Remedy("In llama.cpp the flags are `--jinja`, `--chat-template-file` and `--reasoning-format`."),
    "Ollama": Remedy("In Ollama the model's own template or parser decides, so update both Ollama and the model."),
}
_FOR_AN_ENGINE: dict[Cause, dict[str, Remedy]] = {
    "bad_call_id": {"vLLM": Remedy("`swarm fix` writes a middleware that restores ids inside vLLM.", ("swarm fix",))},
    "parser_dropped": _PARSER_SETTINGS,
    "parser_leak": _PARSER_SETTINGS,
    "call_in_reasoning": _PARSER_SETTINGS,
    "call_in_text": _PARSER_SETTINGS,
    "context_full": {
        "vLLM": Remedy("In vLLM the flag is `--max-model-len`."),
        "SGLang": Remedy("In SGLang the flag is `--context-length`."),
        "llama.cpp": Remedy("In llama.cpp the flag is `--ctx-size`."),
        "Ollama": Remedy("In Ollama the setting is `OLLAMA_CONTEXT_LENGTH`, or the model's `num_ctx`."),
    },
}


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What is known of where a failure happened."""

    engine: str | None = None
    """`vLLM`, `SGLang`, `llama.cpp` or `Ollama`."""
    endpoint: str | None = None
    record: str | None = None
    """The path of the record that holds the failure."""
    proxy_cures: bool = False
    """A proxy with its cures on already stands before the server."""


def remedy_for(cause: Cause, deployment: Deployment) -> Remedy:
    """The proxy first, where it helps and is not there yet, and then the fix at the root."""
    facts = CAUSES[cause]
    general = facts.remedy
    if deployment.proxy_cures:
        # Recording starts a proxy too, and one is there already.
        general = Remedy(facts.fix.text, tuple(each for each in facts.fix.commands if each != RECORD_COMMAND))
    specific = _FOR_AN_ENGINE.get(cause, {}).get(deployment.engine or "")
    return filled_in(general + specific if specific else general, deployment)


def filled_in(remedy: Remedy, deployment: Deployment) -> Remedy:
    """With commands that can be copied. One that needs a record is left out if there is none."""
    given = {"URL": deployment.endpoint or _USUAL_ADDRESS, "RUN_FOLDER": deployment.record or ""}
    commands = ([given.get(word, word) for word in shlex.split(command)] for command in remedy.commands)
    return Remedy(remedy.text, tuple(shlex.join(words) for words in commands if all(words)))
