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
    Cause,
    CauseFacts,
    Culprit,
    Party,
    Remedy,
    Symptom,
    Verdict,
)

__all__ = [
    "CAUSES",
    "CAUSE_MEANINGS",
    "INFRASTRUCTURE",
    "Cause",
    "CauseFacts",
    "Culprit",
    "Decoder",
    "JudgedAttempt",
    "Party",
    "Remedy",
    "Summary",
    "Symptom",
    "Verdict",
    "judge",
    "judge_attempt",
    "judge_recording",
    "load_decoder",
    "summarise",
]
