"""From one failing request to its cause, and to a small request that still fails. See docs/guides/diagnose.md.

The steps are `reproduce`, `search` and `shrink`. Any symptom but `ok` is a failure, so a variant that trades one
symptom for another is no cure. An HTTP error or a cut stream is neither a failure nor a success. "Model behaviour" is a
judgement that no variant removes most failures, about the model as served, with its template and quantisation. It can
miss a variant that removes some. A proxy's folder holds requests after their repair, so it should be recorded with
`--no-repairs`.

`benchmarks/isolate_accuracy.py` plants each fault in the lab's script, on vLLM 0.28.0 unless a row says otherwise. A
trial counts if the party and the variant are right within 200 requests, probes included. Of 20 trials at each rate:

    Planted fault                              Named at 30%  Median requests  Named at 10%
    Copies a rewritten id                                20               54            19
    The same, on the Responses API                       20               54            17
    The same, with no token ids                          20               60            14
    Stops after thinking on a rewritten id               20               69            11
    Stops after a failed turn                            20               72             7
    Stops when 0.19.1 drops reasoning_content            20               86             6
    Writes the request's stop string                     20               52            13
    A call in one merged delta on 0.19.1                 20               57            17
    Stops at random                                      20              140             5

At 10% a confirmation alone takes about 120 replays. With `--shrink`, a history of 40 messages that failed 30% of the
time shrank to 6 messages or fewer in 40 of 40 trials, after a median of 34 replays.
"""
