"""Install the makers' SGLang wheel for the lab, less its GPU libraries."""

from importlib import metadata

from packaging.utils import canonicalize_name

from swarm.engines.steps import InstallSteps
from swarm.engines.vllm.install import lab_requirements, torch_wheel

# Beside those that vLLM's lab leaves out: kernels, and what serves only other kinds of model or other commands.
_NEEDLESS = ("sgl-", "tml-", "sglang-kernel", "nvshmem", "timm", "modelscope", "datasets", "py-spy")


def install_without_gpu(steps: InstallSteps, version: str) -> None:
    steps.pip_install("fetching SGLang's wheel", "--no-deps", "--only-binary", "sglang", f"sglang=={version}")
    site = next(steps.folder.glob("lib/python*/site-packages"))
    (sglang,) = metadata.distributions(name="sglang", path=[str(site)])
    wanted = [r for r in lab_requirements(sglang.requires or ()) if not canonicalize_name(r.name).startswith(_NEEDLESS)]
    overrides = steps.folder / "overrides.txt"
    overrides.write_text(f"torch @ {torch_wheel(steps).as_uri()}\ntriton; os_name == ''\n", encoding="utf-8")
    doing = f"fetching {len(wanted)} requirements, about 2 GB"
    # SGLang imports dill, which would have come with datasets.
    steps.pip_install(doing, "--overrides", overrides.as_uri(), "torch", "dill", *map(str, wanted))
