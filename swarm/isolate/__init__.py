"""From one failing request to its cause, and to a small request that still fails. See docs/guides/isolate.md."""
