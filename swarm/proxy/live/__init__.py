"""The proxy's live page, at `/swarm/`."""
