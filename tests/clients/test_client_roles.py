from swarm.agents.clients.prompt import assignment, name_agent
from swarm.agents.settings import RunSettings
from swarm.lab.client_roles import client_move
from swarm.lab.solver import SeenTurn


def play(tools, prompt):
    """The calls of a whole conversation, and its last move."""
    turns, calls = [SeenTurn("user", prompt)], []
    while (move := client_move(tools, turns)).calls and "SUBMIT" not in str(move.calls):
        turns += [
            SeenTurn("assistant", calls=move.calls),
            *(SeenTurn("tool", "<agent_swarm_result>") for _ in move.calls),
        ]
        calls += move.calls
    return calls, move


def test_the_main_agent_starts_the_swarm_and_sub_agents_read_their_files():
    work = assignment(RunSettings(agents=3))
    (swarm,), _ = play(["AgentSwarm", "Read"], work.prompt)
    assert len(swarm.arguments["items"]) == 3
    prompt = swarm.arguments["prompt_template"].replace("{{item}}", swarm.arguments["items"][2])
    reads, last = play(["Read"], prompt)
    assert len({call.arguments["path"] for call in reads} & work.files.keys()) == 5
    assert len(last.text) >= 200
    names = [name_agent({"messages": [{"role": "user", "content": text}]}) for text in (work.prompt, prompt, "Other")]
    assert names == ["main", "agent-2", None]


def test_a_refused_swarm_is_started_again():
    turns = [SeenTurn("user", "Use 2 agents."), SeenTurn("assistant"), SeenTurn("tool", "Invalid args")]
    assert [call.name for call in client_move(["AgentSwarm"], turns).calls] == ["AgentSwarm"]


def test_a_person_can_ask_for_a_swarm():
    (swarm,), _ = play(["AgentSwarm"], "Start a swarm of 7 agents.")
    assert len(swarm.arguments["items"]) == 7


def test_the_shell_agent_only_looks():
    calls, last = play(["bash"], "End with `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`.")
    assert {call.arguments["command"].split()[0] for call in [*calls, *last.calls]} == {"echo", "pwd"}


def test_other_conversations_are_left_to_the_solver():
    assert client_move(["Read", "Bash"], [SeenTurn("user", "Rename a function.")]) is None
