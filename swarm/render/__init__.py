"""Verdicts as words, once for every output."""
