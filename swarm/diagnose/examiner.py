"""Moved to `swarm.session.examiner`."""

from swarm.session.examiner import Examiner, new_attempt

__all__ = ["Examiner", "new_attempt"]
