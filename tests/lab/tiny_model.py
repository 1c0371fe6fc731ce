"""Runs in the engine's environment: save a tiny random model, and print what transformers itself generates with it."""

import json
import sys

import torch
import transformers

folder, prompts = sys.argv[1], json.loads(sys.argv[2])
with open(f"{folder}/config.json") as file:  # noqa: PTH123
    scripted = json.load(file)
torch.manual_seed(0)
config = transformers.Qwen3Config(
    vocab_size=scripted["vocab_size"],
    eos_token_id=scripted["eos_token_id"],
    hidden_size=32,
    intermediate_size=32,
    head_dim=8,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    use_sliding_window=True,
    sliding_window=16,
    max_window_layers=1,
    initializer_range=0.5,
)
model = transformers.Qwen3ForCausalLM(config).eval()
# Rounding first lets the lab's 16-bit weights give the very same tokens.
for weight in model.parameters():
    weight.data = weight.data.bfloat16().float()
model.save_pretrained(folder)
print(json.dumps([model.generate(torch.tensor([p]), max_new_tokens=8)[0, len(p) :].tolist() for p in prompts]))
