from swarm.record.agent_tracking import MAX_OPEN_CONVERSATIONS
from swarm.record.agent_tracking import AgentTracker as Lineage
from swarm.record.agent_tracking import TrackedAgent as FollowedAgent

__all__ = ["MAX_OPEN_CONVERSATIONS", "FollowedAgent", "Lineage"]
