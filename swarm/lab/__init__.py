"""The scripted model.

It sees only the prompt's tokens, so a setting acts only through the prompt or the sampler. It solves the generated
tasks, and in any other conversation makes a few harmless calls and answers. Its logprobs give the script's rate to the
faulty token and the rest to the sound one. Every other token is certain.

It has no KV cache, prefix caching, chunked prefill or prompt logprobs, and the reasoning effort changes nothing. Under
a grammar, without the sampler, it does not read the schema, so a move that does not fit ends in vLLM's own error.
gpt-oss does not run, because vLLM reads it with a library of its own. Every tokenizer is loaded as a fast one, whereas
Kimi's own is a slow one, beside whose markers vLLM puts spaces.
"""
