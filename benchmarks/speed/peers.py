"""The programs that the benchmarks compare with, each in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

from swarm.cache import cache_folder

REQUIREMENTS = {
    "aiperf": ["aiperf==0.13.0"],
    "guidellm": ["guidellm[perf]==0.8.1", os.environ.get("SWARM_TORCH", "torch==2.13.0")],
    "litellm": ["litellm[proxy]==1.108.22"],
    "toolrails": ["toolrails==0.1.1"],
}
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def executable(name: str) -> Path:
    """The peer's command, installed on first use."""
    environment = cache_folder() / "peers" / name
    if not (seal := environment / "installed").exists():
        print(f"Installing {name} into {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-qq", *REQUIREMENTS[name]], check=True)
        seal.touch()
    return environment / "bin" / name
