"""The commands by the user's job, and the text of `swarm --help`."""

# The commands of each job, by the job and an example of it.
_JOBS = {
    ("Check a server", "swarm check http://localhost:8000"): {
        "check": "Tell whether a server is safe for agents.",
        "run": "Run a swarm of agents, and diagnose each reply.",
    },
    ("Diagnose a reply", "swarm inspect reply.txt"): {
        "inspect": "Judge run folders, saved replies and clients' records.",
        "isolate": "Find what makes one request fail, and shrink it.",
        "share": "Write a bundle for a bug report, with the text replaced.",
        "format": "Learn what a model writes from its chat template.",
    },
    ("Cure it", "swarm proxy --upstream http://localhost:8000"): {
        "proxy": "Repair and record the traffic between a client and a server.",
        "fix": "Write a drop-in fix for `vllm serve`.",
    },
    ("Run an experiment", "swarm experiment quick"): {
        "experiment": "Test which settings matter, by a plan.",
        "compare": "Compare failure rates between arms.",
        "report": "Write the findings of a run or an experiment.",
    },
    ("Gate an upgrade or a parser", "swarm parity --engine vllm==0.28.0"): {
        "replay": "Replay recorded traffic on a new server, and fail if it is worse.",
        "parity": "Find what vLLM loses between tokens and replies.",
        "lab": "Serve real vLLM with a scripted model, and manage its cache.",
    },
    ("Set up your shell", 'eval "$(swarm completion bash)"'): {
        "completion": "Print the script that completes commands and flags.",
    },
}

COMMANDS = {name: purpose for commands in _JOBS.values() for name, purpose in commands.items()}

_SECTIONS = (
    "\n".join([f"{job}:", *(f"  {name:10}  {purpose}" for name, purpose in commands.items()), f"  Example: {example}"])
    for (job, example), commands in _JOBS.items()
)

OVERVIEW = """\
Usage: swarm [OPTIONS] COMMAND [ARGS]...

  Reproduce, diagnose and fix think-only stops of reasoning models.

{}

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit.""".format("\n\n".join(_SECTIONS))
