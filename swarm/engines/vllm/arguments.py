"""Have a release of vLLM read command lines with its own parser."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from swarm.engines.command import ServeCommand, inherited
from swarm.engines.logs import LogStyle
from swarm.engines.needs import ArgumentCheck
from swarm.lab.setup import prepare_lab
from swarm.process import supervised


def check_arguments(python: Path, commands: Sequence[ServeCommand], timeout: float) -> ArgumentCheck:
    with tempfile.TemporaryDirectory(prefix="swarm-arguments-") as folder:
        question, answer, log = (Path(folder, name) for name in ("question.json", "answer.json", "log"))
        question.write_text(json.dumps([command.arguments for command in commands]), encoding="utf-8")
        # The parser takes its defaults from a platform. The lab's serves without a GPU, and touches none.
        lab = prepare_lab(Path(folder, "lab")).environment
        ours = {"PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": "", "CUDA_VISIBLE_DEVICES": ""}
        variables = inherited(*(command.environment for command in commands), lab, ours)
        del variables["VLLM_PLUGINS"]  # The user's plugins may register parsers.
        words = [str(python), "-m", "swarm.lab.plugin.read_arguments", str(question), str(answer)]
        with supervised(words, variables, log) as child:
            try:
                child.wait(timeout)
            except subprocess.TimeoutExpired:
                return ArgumentCheck(trouble=f"its parser took more than {timeout:.0f} s to load")
        if not answer.exists():
            return ArgumentCheck(trouble=LogStyle().cause_of_exit(log))
        return msgspec.json.decode(answer.read_bytes(), type=ArgumentCheck)
