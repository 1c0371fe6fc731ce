"""llama.cpp's server as a backend."""

import json
import re
from pathlib import Path
from types import MappingProxyType

from swarm.engines.backend import Fetch
from swarm.engines.command import ServeCommand, inherited
from swarm.engines.conda import GgufBackend
from swarm.engines.logs import LogStyle
from swarm.engines.settings import LabSettings

_GAUGE = re.compile(rb"^llamacpp:requests_(processing|deferred) +([\d.]+)", re.MULTILINE)


class LlamaCpp(GgufBackend):
    name = "llama.cpp"
    title = "llama.cpp"
    program = "llama-server"
    default_version = "9222"
    reserved_flags = MappingProxyType(
        {
            "--api-key": "flags are recorded. Set LLAMA_API_KEY and OPENAI_API_KEY instead",
            **dict.fromkeys(("--hf-token", "-hft"), "flags are recorded, and the server fetches nothing"),
            **dict.fromkeys(("--model", "-m", "--hf-repo", "-hf", "--model-url", "-mu"), "it is the setting weights"),
        }
    )
    key_variable = "LLAMA_API_KEY"
    log_style = LogStyle(
        prefix=r"[\d.]+ (?=[A-Z] )",
        error=r"E |error[ :]|  what\(\): ",
        echoes=("failed to load model", "exiting due to"),
    )
    idle_settings = (*GgufBackend.idle_settings, "tool_parser")

    def lab_command(self, spec: LabSettings, scratch: Path) -> ServeCommand:
        model = ("--model", str(self.weights_of(spec)), "--alias", self.lab_model(spec))
        template = ("--chat-template-file", str(Path(spec.chat_template).expanduser())) if spec.chat_template else ()
        arguments = (*model, *template, "--jinja", "--metrics", "--offline", "--no-webui", *spec.flags)
        return ServeCommand(arguments, inherited(spec.environment, {"LLAMA_CACHE": str(scratch)}))

    def lab_model(self, spec: LabSettings) -> str:
        # An alias with a comma would be two.
        return self.weights_of(spec).stem.replace(",", "-")

    def running_version(self, fetch: Fetch) -> str:
        return str(json.loads(fetch("/props"))["build_info"])

    def read_load(self, answer: bytes) -> tuple[float, float] | None:
        gauges = dict(_GAUGE.findall(answer))
        return (float(gauges[b"processing"]), float(gauges[b"deferred"])) if len(gauges) == 2 else None


LLAMA_CPP = LlamaCpp()
