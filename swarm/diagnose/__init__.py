"""Facts about a reply, then its symptom, cause and blame. `verdicts.judge_attempt` is the place to start reading."""

from swarm.diagnose.factors import blame
from swarm.diagnose.remedies import Deployment, remedy_for
from swarm.diagnose.summary import Outcomes, Summary, summarise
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
    "remedy_for",
    "summarise",
]
