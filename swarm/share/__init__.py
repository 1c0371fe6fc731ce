"""Bundles for bug reports: failed attempts with their text replaced, and their structure and verdicts kept.

`allowed` lists all that may stay. `words`, `documents`, `bodies` and `origin` replace the rest. `sharing` chooses the
attempts and checks them, and writes the file that `swarm.importers.bundle` reads.
"""
