"""Real vLLM for tests. An engine starts on first use and stays up for the whole test session."""

import contextlib

import pytest

from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine
from swarm.lab.script import LabScript
from tests.support.stand_in_vllm import write_stand_in


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Call it for a running `Engine` that plays `script` afresh. Each new set of the other arguments costs a start."""
    engines = {}

    def running(version=DEFAULT_VERSION, dialect="kimi-k2", script=None, flags=(), **settings):
        spec = LabEngine(version=version, dialect=dialect, flags=tuple(flags), **settings)
        key = repr(spec)
        if key not in engines:
            engines[key] = stack.enter_context(start_engine(spec, tmp_path_factory.mktemp("engine")))
        engines[key].check()
        engines[key].lab.set_script(script or LabScript())
        return engines[key]

    with contextlib.ExitStack() as stack:
        yield running


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A folder with stand-ins for `vllm` and for an `nvidia-smi` of four GPUs, both on PATH, and an empty cache."""
    folder = tmp_path / "stand-in"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in write_stand_in(folder, gpus=4).items():
        monkeypatch.setenv(name, value)
    return folder
