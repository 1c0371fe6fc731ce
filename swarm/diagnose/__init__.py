"""Facts about a reply, then its symptom, cause and blame. `verdicts.judge_attempt` is the place to start reading."""

from swarm.diagnose.factors import blame as blame
from swarm.diagnose.remedies import Deployment as Deployment
from swarm.diagnose.remedies import remedy_for as remedy_for
from swarm.diagnose.summary import Outcomes as Outcomes
from swarm.diagnose.summary import Summary as Summary
from swarm.diagnose.summary import summarise as summarise
from swarm.diagnose.verdicts import JudgedAttempt as JudgedAttempt
from swarm.diagnose.verdicts import judge as judge
from swarm.diagnose.verdicts import judge_attempt as judge_attempt
from swarm.diagnose.verdicts import judge_recording as judge_recording
from swarm.diagnose.vocabulary import CAUSE_MEANINGS as CAUSE_MEANINGS
from swarm.diagnose.vocabulary import CAUSES as CAUSES
from swarm.diagnose.vocabulary import INFRASTRUCTURE as INFRASTRUCTURE
from swarm.diagnose.vocabulary import SUSPICION_MEANINGS as SUSPICION_MEANINGS
from swarm.diagnose.vocabulary import SYMPTOM_MEANINGS as SYMPTOM_MEANINGS
from swarm.diagnose.vocabulary import Cause as Cause
from swarm.diagnose.vocabulary import CauseFacts as CauseFacts
from swarm.diagnose.vocabulary import Culprit as Culprit
from swarm.diagnose.vocabulary import Party as Party
from swarm.diagnose.vocabulary import Remedy as Remedy
from swarm.diagnose.vocabulary import Suspicion as Suspicion
from swarm.diagnose.vocabulary import Symptom as Symptom
from swarm.diagnose.vocabulary import Verdict as Verdict
