"""The part of the lab that runs inside vLLM, through its plugin entry points. Nothing else imports it."""


def platform_name() -> str:
    return "swarm.lab.plugin.platform.LabPlatform"


def register_architecture() -> None:
    # vLLM imports this module while it chooses a platform, when most of vLLM cannot be imported yet.
    from vllm.model_executor.models.registry import ModelRegistry

    from swarm.lab.plugin.architecture import ScriptedForCausalLM

    if ScriptedForCausalLM.__name__ not in ModelRegistry.get_supported_archs():
        ModelRegistry.register_model(ScriptedForCausalLM.__name__, ScriptedForCausalLM)
