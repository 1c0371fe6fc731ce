"""What the server sent and what clients were delivered, in words."""

from swarm.diagnose import Outcomes


def first_line(outcomes: Outcomes) -> str:
    """The sentences that open the live page, the log, `inspect` and the report."""
    sentences = [f"The server failed {outcomes.failed:,} of {counted(outcomes.requests, 'request')}."]
    if outcomes.cured or outcomes.hidden_tries:
        sentences.append(f"The proxy cured {outcomes.cured:,}{_cost(outcomes)}.")
    if outcomes.reached_clients:
        sentences.append(f"{outcomes.reached_clients:,} reached clients.")
    elif outcomes.failed:
        sentences.append("None reached clients.")
    return " ".join(sentences)


def details(outcomes: Outcomes) -> list[str]:
    """What the first line leaves out."""
    lines = []
    if outcomes.repairs:
        uses = ", ".join(f"{name} {count:,}" for name, count in outcomes.repairs.most_common())
        lines.append(f"Requests or replies that a repair changed: {uses}")
    if outcomes.hidden_tries:
        lines.append(f"The proxy's own further tries, which no client saw: {outcomes.hidden_tries:,}")
    if outcomes.hang_ups:
        lines.append(f"Clients that hung up, which is no failure of the server: {outcomes.hang_ups:,}")
    return lines


def counted(count: int, noun: str) -> str:
    """For a noun whose plural ends in s."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _cost(outcomes: Outcomes) -> str:
    if not outcomes.extra_tokens:
        return ""
    if not outcomes.tokens:
        return f", for {counted(outcomes.extra_tokens, 'more token')}"
    share = outcomes.extra_tokens / outcomes.tokens
    return ", for under 1% more tokens" if share < 0.01 else f", for {share:.0%} more tokens"
