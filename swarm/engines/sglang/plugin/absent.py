"""Let SGLang import the kernel and image libraries that the lab's environment lacks. The lab calls none of them."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest import mock

_ABSENT = ("triton", "sgl_kernel", "torchvision")


class EmptyLibraries(MetaPathFinder, Loader):
    """It comes last among the finders, so a library that is installed is the one that is used."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in _ABSENT or not ("." in fullname or _importer().startswith("sglang")):
            return None
        # These decide once whether the libraries exist, and must learn the truth.
        importlib.import_module("torch._dynamo")
        importlib.import_module("transformers.utils").is_torchvision_available()
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name.startswith("torchvision"):
            return mock.MagicMock(__name__=spec.name, __path__=[])
        # SGLang has these stand-ins for Macs, which have no Triton.
        from sglang import _platform_stubs as stubs

        module: ModuleType = stubs._MockModule(spec.name)
        if spec.name == "triton":
            vars(module).update(
                __version__="3.0.0", Config=stubs._Config, cdiv=stubs._cdiv, next_power_of_2=stubs._next_power_of_2
            )
        return module

    def exec_module(self, module: ModuleType) -> None:
        """There is no code to run."""


def _importer() -> str:
    """The module whose import statement is running."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals["__name__"].startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def install() -> None:
    sys.meta_path.append(EmptyLibraries())
    # As it loads, this module calls transformers' image code, which refuses to work without torchvision.
    sys.modules["sglang.srt.multimodal.exact_gpu_image_preprocess"] = mock.MagicMock()
