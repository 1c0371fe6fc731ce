"""Symptom and cause.

`Examiner`, which judges live replies, is in `swarm.diagnose.examiner`, so that judging records needs no HTTP library.
"""

from swarm.diagnose.summary import Summary, summarise
from swarm.diagnose.tokenizer import Decoder, load_decoder
from swarm.diagnose.verdicts import JudgedAttempt, judge, judge_attempt, judge_recording
from swarm.diagnose.vocabulary import (
    CAUSE_MEANINGS,
    CAUSES,
    INFRASTRUCTURE,
    SUSPICION_MEANINGS,
    Cause,
    CauseFacts,
    Culprit,
    Party,
    Remedy,
    Suspicion,
    Symptom,
    Verdict,
)

__all__ = [
    "CAUSES",
    "CAUSE_MEANINGS",
    "INFRASTRUCTURE",
    "SUSPICION_MEANINGS",
    "Cause",
    "CauseFacts",
    "Culprit",
    "Decoder",
    "JudgedAttempt",
    "Party",
    "Remedy",
    "Summary",
    "Suspicion",
    "Symptom",
    "Verdict",
    "judge",
    "judge_attempt",
    "judge_recording",
    "load_decoder",
    "summarise",
]
