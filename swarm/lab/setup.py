"""Write all that `vllm serve` needs to run the scripted model."""

import json
import shutil
import uuid
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import msgspec

from swarm.lab.choice import ModelChoice, choose_family
from swarm.lab.family import Family
from swarm.lab.folder import FOLDER_VARIABLE, ActiveScript, LabFolder, LoggedGeneration
from swarm.lab.script import LabScript
from swarm.lab.vocabulary import END_OF_TEXT, build_vocabulary

CONTEXT_TOKENS = 131_072
ARCHITECTURE = "ScriptedForCausalLM"
VLLM_FLAGS = (
    *("--enable-auto-tool-choice", "--enforce-eager", "--no-async-scheduling", "--no-enable-prefix-caching"),
    *("--max-num-batched-tokens", str(2 * CONTEXT_TOKENS)),
)

_ENTRY_POINTS = """\
[vllm.platform_plugins]
swarm_lab = swarm.lab.plugin:platform_name

[vllm.general_plugins]
swarm_lab = swarm.lab.plugin:register_architecture

[vllm.stat_logger_plugins]
swarm_lab = swarm.lab.plugin.step_counter:StepCounter
"""


@dataclass(frozen=True)
class LabSetup:
    """How to start `vllm serve` on a prepared lab, and the handle on its model while it runs."""

    folder: LabFolder
    family: Family

    @property
    def model(self) -> Path:
        """The positional argument of `vllm serve`."""
        return self.folder.model

    @property
    def arguments(self) -> tuple[str, ...]:
        """The flags of `vllm serve`, apart from host, port and parallelism."""
        model_type = self.family.model_type
        overrides = ("--hf-overrides", json.dumps({"model_type": model_type})) if model_type else ()
        return *VLLM_FLAGS, *self.family.server_flags, *overrides, "--max-num-seqs", "1024"

    @property
    def environment(self) -> dict[str, str]:
        """Variables to add to the engine's. vLLM finds the plugin on `PYTHONPATH`, so nothing is installed."""
        return plugin_environment(self.folder) | {"OMP_NUM_THREADS": "1"}

    def set_script(self, script: LabScript) -> None:
        """Play `script` from the next request on, with its draws started afresh."""
        orders = ActiveScript(self.family, script, uuid.uuid4().hex)
        draft = self.folder.orders.with_suffix(f".{orders.revision}")
        draft.write_bytes(msgspec.json.encode(orders))
        draft.replace(self.folder.orders)

    def generations(self) -> list[LoggedGeneration]:
        """The model's own log, in order of arrival. It is for tests: the diagnosis must never read it."""
        whole_lines, _, _ = self.folder.generations.read_bytes().rpartition(b"\n")
        return msgspec.json.Decoder(LoggedGeneration).decode_lines(whole_lines)


def plugin_environment(folder: LabFolder) -> dict[str, str]:
    return {
        FOLDER_VARIABLE: str(folder.root),
        "PYTHONPATH": str(folder.plugin),
        "VLLM_PLUGINS": "swarm_lab",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        # With no device to initialise, forking is safe, and it saves importing vLLM again in each process.
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",
        "TOKENIZERS_PARALLELISM": "false",
    }


def prepare_lab(
    folder: Path, family: str | Family = "kimi-k2", script: LabScript | None = None, *, tokenizer: Path | None = None
) -> LabSetup:
    """Fill `folder` for one engine. `tokenizer` is a real one to use in place of the stand-in."""
    if isinstance(family, str):
        family = choose_family(ModelChoice(dialect=family))
    setup = LabSetup(LabFolder(folder.resolve()), family)
    _write_model(setup.folder, setup.family, tokenizer)
    write_plugin(setup.folder.plugin)
    setup.folder.generations.write_bytes(b"")
    setup.set_script(script or LabScript())
    return setup


def _write_model(folder: LabFolder, family: Family, tokenizer_source: Path | None) -> None:
    vocabulary = build_vocabulary(family, tokenizer_source)
    folder.model.mkdir(parents=True, exist_ok=True)
    (folder.model / "tokenizer.json").write_bytes(msgspec.json.encode(vocabulary.document))
    end_tokens = {"eos_token_id": [vocabulary.markers[token] for token in family.end_tokens]}
    documents = {
        # The sizes are never used. They only let vLLM's checks pass at a tensor-parallel size of up to 8.
        "config.json": {
            "architectures": [ARCHITECTURE],
            "model_type": "llama",
            "hidden_size": 512,
            "intermediate_size": 512,
            "num_attention_heads": 8,
            "num_hidden_layers": 1,
            "max_position_embeddings": CONTEXT_TOKENS,
            "vocab_size": vocabulary.size,
            "torch_dtype": "bfloat16",
            **end_tokens,
        },
        "generation_config.json": end_tokens,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": END_OF_TEXT,
            "clean_up_tokenization_spaces": False,
            "chat_template": family.template,
        },
    }
    for name, document in documents.items():
        (folder.model / name).write_text(json.dumps(document, indent=2), encoding="utf-8")


def write_plugin(plugin: Path) -> None:
    """Expose our own packages alone: the folder that holds them may hold libraries that clash with vLLM's."""
    shutil.rmtree(plugin, ignore_errors=True)
    write_entry_points(plugin, "swarm_lab", _ENTRY_POINTS)
    for package in ("swarm", "replay_formats"):
        (plugin / package).symlink_to(str(files(package)), target_is_directory=True)


def write_entry_points(plugin: Path, package: str, entry_points: str) -> None:
    """Make a package on `PYTHONPATH` look installed."""
    (metadata := plugin / f"{package}-0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0\n", encoding="utf-8")
    (metadata / "entry_points.txt").write_text(entry_points, encoding="utf-8")
