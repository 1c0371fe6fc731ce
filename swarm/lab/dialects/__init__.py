"""The families for which the lab has a template in the makers' shape. `any_format` plays every other."""

from swarm.lab.dialects import kimi_k2, kimi_k3, qwen3
from swarm.lab.dialects.base import LabDialect

DIALECTS: dict[str, LabDialect] = {module.DIALECT.name: module.DIALECT for module in (kimi_k2, kimi_k3, qwen3)}

__all__ = ["DIALECTS", "LabDialect"]
