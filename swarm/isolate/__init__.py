"""From one failing request to its cause, and to a small request that still fails. See docs/guides/isolate.md.

The steps are `reproduce`, `selection`, `search` and `shrink`, and `isolation` runs them. Any symptom but `ok` is a
failure, so a variant that trades one symptom for another is no cure. An HTTP error or a cut stream is neither a
failure nor a success.
"""
