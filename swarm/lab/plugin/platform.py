"""A vLLM platform with no device, whose only work is to name the lab's worker."""

import os
from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum

from swarm.lab.folder import WEIGHTS_VARIABLE


class LabPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dist_backend = "gloo"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        worker = "weights_worker.WeightsWorker" if WEIGHTS_VARIABLE in os.environ else "worker.LabWorker"
        vllm_config.parallel_config.worker_cls = f"swarm.lab.plugin.{worker}"

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "scripted"

    @classmethod
    def import_kernels(cls) -> None:
        """The wheel's kernels need CUDA, and the lab needs no kernels."""

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def set_device(cls, device: Any) -> None:
        """There is no device to choose."""

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        """The script has its own seed."""
