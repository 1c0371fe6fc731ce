"""The part of the lab that runs inside SGLang, through its plugin hooks. Nothing else imports it.

There it is a package of its own, since `swarm.engines` needs libraries that SGLang's environment lacks.
"""

import multiprocessing
import pkgutil
import traceback

_MANAGERS = "sglang.srt.managers"


def register() -> None:
    try:
        _add_hooks()
    except Exception as error:
        # SGLang would log it and go on, to serve random weights under the lab's name.
        traceback.print_exc()
        raise SystemExit(f"RuntimeError: the lab does not fit this release of SGLang: {error!r}") from None


def _add_hooks() -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    from .lockstep import wait_for_streams
    from .worker import forward, whole_steps, without_unfinished_steps

    streamer = f"{_MANAGERS}.scheduler_components.output_streamer:SchedulerOutputStreamer"
    results = f"{_MANAGERS}.scheduler_components.batch_result_processor:SchedulerBatchResultProcessor"
    cache = "sglang.srt.mem_cache.kv_cache_configurator:KVCacheConfigurator"
    for target, hook, kind in (
        (f"{_MANAGERS}.tp_worker:TpModelWorker.forward_batch_generation", forward, HookType.REPLACE),
        (f"{results}.resolve_output_ids", whole_steps, HookType.REPLACE),
        (f"{streamer}.stream_output", without_unfinished_steps, HookType.AROUND),
        (f"{_MANAGERS}.tokenizer_manager:TokenizerManager._handle_batch_output", wait_for_streams, HookType.AROUND),
        (f"{cache}._profile_available_bytes", _room_for_the_cache, HookType.REPLACE),
        ("sglang.srt.entrypoints.engine:_set_envs_and_config", _use_fork, HookType.AFTER),
    ):
        pkgutil.resolve_name(target)
        HookRegistry.register(target.replace(":", "."), hook, kind)


def _room_for_the_cache(*_args: object) -> int:
    """SGLang would work it out from the whole machine's free memory, and fail where other programs move that."""
    return 2**28


def _use_fork(*_args: object) -> None:
    """With no device to initialise, forking is safe, and it saves importing SGLang again in each process."""
    multiprocessing.set_start_method("fork", force=True)
