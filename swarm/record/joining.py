from swarm.record.agent_tracking import tracked_across_proxies as joined

__all__ = ["joined"]
