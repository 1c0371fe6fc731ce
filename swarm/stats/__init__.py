"""Tests and intervals on plain numbers. Nothing here knows of arms, runs or files."""
