"""Recorded traffic on another server: will its replies be worse? See docs/guides/upgrade.md."""
