"""Symptom and cause.

`Examiner`, which judges live replies, is in `swarm.diagnose.examiner`, so that judging records needs no HTTP library.
"""

from swarm.diagnose.factors import blame
from swarm.diagnose.remedies import Deployment, remedy_for
from swarm.diagnose.summary import Outcomes, Summary, summarise
from swarm.diagnose.tokenizer import Decoder, load_decoder
from swarm.diagnose.verdicts import JudgedAttempt, judge, judge_attempt, judge_recording
from swarm.diagnose.vocabulary import (
    CAUSE_MEANINGS,
    CAUSES,
    INFRASTRUCTURE,
    SUSPICION_MEANINGS,
    SYMPTOM_MEANINGS,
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
    "SYMPTOM_MEANINGS",
    "Cause",
    "CauseFacts",
    "Culprit",
    "Decoder",
    "Deployment",
    "JudgedAttempt",
    "Outcomes",
    "Party",
    "Remedy",
    "Summary",
    "Suspicion",
    "Symptom",
    "Verdict",
    "blame",
    "judge",
    "judge_attempt",
    "judge_recording",
    "load_decoder",
    "remedy_for",
    "summarise",
]
