"""Prepare the lab for a real model, which its worker runs with transformers on the CPU.

The model needs safetensors weights and plain full or sliding attention: no recurrent layers, soft cap, sinks or latent
keys. Its own Python code is never run. Reading the weights dominates a small batch, so many agents at once cost little
more than one. `OMP_NUM_THREADS` sets the number of cores.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from swarm.errors import UsageError
from swarm.formats import FORMATS
from swarm.formats.format import FormatRefused
from swarm.formats.hub import is_model_id
from swarm.formats.sources import learn_from_model
from swarm.lab.choice import require_parsers
from swarm.lab.family import model_flags
from swarm.lab.folder import WEIGHTS_VARIABLE, LabFolder
from swarm.lab.parsers import ParserNames, usual_parsers
from swarm.lab.setup import ARCHITECTURE, VLLM_FLAGS, plugin_environment, write_plugin
from swarm.text import one_line

SMALL_PROFILE = "small"
_MODEL_FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "model*.safetensors")
_MOST_REQUESTS = 64


@dataclass(frozen=True)
class WeightsSetup:
    """How to start `vllm serve` on real weights."""

    arguments: tuple[str, ...]
    environment: dict[str, str]
    notes: tuple[str, ...]


def served_name(weights: str) -> str:
    """A model's id, or the name of its folder."""
    if is_model_id(weights):
        return weights
    if not ((folder := Path(weights).expanduser()) / "config.json").is_file():
        raise UsageError(f"{weights} is neither a model's id on Hugging Face nor a folder with a config.json.")
    return folder.resolve().name


def weights_notice(name: str) -> str:
    return f"{name} runs with its real weights. What it does says nothing about any other model, Kimi included."


def prepare_weights(folder: Path, weights: str, chosen: ParserNames, chat_template: str | None = None) -> WeightsSetup:
    """Fill `folder` for one engine, and download the model if need be. An empty name in `chosen` is worked out."""
    name, model = served_name(weights), model_folder(weights)
    parsers, notes = _parsers(model, chosen)
    lab = LabFolder(folder.resolve())
    write_plugin(lab.plugin)
    arguments = (
        *(str(model), *model_flags(name, parsers.tool, parsers.reasoning)),
        *(("--chat-template", str(Path(chat_template).expanduser().absolute())) if chat_template else ()),
        # vLLM need not know the architecture, since it never builds it.
        *("--hf-overrides", json.dumps({"architectures": [ARCHITECTURE]})),
        *(*VLLM_FLAGS, "--max-num-seqs", str(_MOST_REQUESTS)),
    )
    environment = plugin_environment(lab) | {WEIGHTS_VARIABLE: "1"}
    return WeightsSetup(arguments, environment, (weights_notice(name), *notes))


def model_folder(weights: str) -> Path:
    folder = Path(weights).expanduser().absolute()
    if is_model_id(weights):
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(weights, allow_patterns=list(_MODEL_FILES)))
        except Exception as error:  # which ones depends on the library's version and on its HTTP client
            raise UsageError(f"Hugging Face did not give `{weights}`: {one_line(str(error))}") from None
    if not any(folder.glob("model*.safetensors")):
        raise UsageError(f"{weights} has no model.safetensors. The lab reads no other kind of weights.")
    return folder


def _parsers(model: Path, chosen: ParserNames) -> tuple[ParserNames, list[str]]:
    if all(chosen):
        return chosen, []
    try:
        format = learn_from_model(str(model))
    except FormatRefused as error:
        if chosen.tool:
            return chosen, []
        raise UsageError(f"{error} Give --tool-parser, and --reasoning-parser if the model thinks.") from None
    # Small models whose templates show no call mostly write Hermes-style ones, as Qwen3 does.
    usual, notes = usual_parsers(replace(format, calls=format.calls or FORMATS["qwen3"].calls)), []
    if not format.calls and not chosen.tool:
        notes = [f"Its template shows no call, so `{usual.tool}` is a guess. --tool-parser names another parser."]
    require_parsers(format, parsers := ParserNames(chosen.tool or usual.tool, chosen.reasoning or usual.reasoning))
    return parsers, notes
