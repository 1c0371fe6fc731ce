"""The one architecture that the lab builds. Naming it here spares SGLang the import of all its others."""

from sglang.srt.models.llama import LlamaForCausalLM

EntryClass = LlamaForCausalLM
