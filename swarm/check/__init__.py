"""`swarm check`: a few requests that try what breaks for agents in the field. See docs/guides/check.md.

A clean check judges about 48 replies without a schema or a `tool_choice`. That rules out a failure rate above 7%, and
above 14% in the bursts. These are one-sided 95% Clopper-Pearson bounds, which assume that replies fail independently.
About 21 replies carry each flaw of the history, so one check in 30 misses a fault that has a rate of 15%.

An unknown format is learned from the chat template, where the server gives that. Otherwise learning takes 20 to 40
requests, so it is tried only to explain a failure, and then displaces most of the burst.
"""
