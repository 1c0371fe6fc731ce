"""Record types and the run folder."""

from swarm.record.reader import is_run_folder as is_run_folder
from swarm.record.reader import open_run as open_run
from swarm.record.types import SCRIPTED_NOTICE as SCRIPTED_NOTICE
from swarm.record.types import AgentOutcome as AgentOutcome
from swarm.record.types import Attempt as Attempt
from swarm.record.types import ClientLoad as ClientLoad
from swarm.record.types import Delivery as Delivery
from swarm.record.types import ProxyVerdict as ProxyVerdict
from swarm.record.types import Recording as Recording
from swarm.record.types import RunInfo as RunInfo
from swarm.record.types import Table as Table
from swarm.record.writer import RunWriter as RunWriter
