"""What the proxy counts."""

from swarm.repairs import REPAIRS

MEANINGS = {
    "requests": "Requests received, on any route",
    "replies_not_judged": "Replies that could not be judged",
    **dict(counter for repair in REPAIRS for counter in (repair.counter, *repair.other_counters)),
    "requests_too_large": "Requests refused for their size",
    "requests_not_routed": "Requests for a model that no upstream lists",
    "upstream_failures": "Requests that upstream did not answer",
    "replies_cut": "Replies that upstream broke off",
    "clients_left": "Requests cancelled because the client closed its connection",
    "attempts_recorded": "Attempts written to the run folder",
    "attempts_only_counted": "Of those, attempts of which only the verdict was kept",
    "attempts_not_recorded": "Attempts that could not be written",
    "attempts_vanished": "Attempts that were lost when the run folder was deleted",
    "attempts_not_decoded": "Attempts written with their raw tokens undecoded",
    "outcomes_not_recorded": "Agents whose ending could not be written",
}
