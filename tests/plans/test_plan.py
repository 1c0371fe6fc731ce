import pytest

from analysis.power import plan_power
from experiments.plans.engines import FIXES
from experiments.plans.estimate import run_size
from experiments.plans.plan import Overrides, load_plan, shipped_plans
from swarm.engines import UrlEngine
from swarm.errors import UsageError
from swarm.repairs import REPAIRS
from tests.support.command import swarm, swarm_json

TWO_FACTORS = '[factors]\nids = ["sanitised", "kimi", "random"]\nstream = [true, false]\n'


@pytest.fixture
def read(tmp_path):
    def read(text, **overrides):
        (tmp_path / "plan.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_plan(str(tmp_path / "plan.toml"), Overrides(**overrides))

    return read


def test_one_factor_changes_at_a_time(read):
    plan = read(TWO_FACTORS)
    assert plan.design.blocks == 10
    assert [(arm.name, arm.settings.ids, arm.settings.stream) for arm in plan.arms] == [
        ("baseline", "sanitised", True),
        ("ids=kimi", "kimi", True),
        ("ids=random", "random", True),
        ("stream=false", "sanitised", False),
    ]
    assert plan.arms[3].levels == {"ids": "sanitised", "stream": "false"}


def test_a_factorial_has_every_combination(read):
    plan = read('design = "factorial"\n' + TWO_FACTORS)
    assert len({(arm.settings.ids, arm.settings.stream) for arm in plan.arms}) == len(plan.arms) == 6
    assert plan.arms[-1].name == "ids=random, stream=false"


def test_the_baseline_table_chooses_the_first_level(read):
    plan = read('[baseline]\nconcurrency = 4\n[factors]\nconcurrency = [1, 4, "default"]')
    assert [arm.concurrency for arm in plan.design.arms] == [4, 1, 12]
    assert {arm.settings.agents for arm in plan.arms} == {12}


def test_only_what_needs_a_restart_makes_another_server(read):
    plan = read(
        '[factors]\nrate = [0.1, 0.3]\nfix = ["none", "proxy", "middleware"]\n'
        'server_flags = ["", "--stream-interval 4"]\nengine = ["vllm==0.28.0", "0.19.1"]'
    )
    assert [arm.server for arm in plan.arms] == [
        *["vllm==0.28.0"] * 3,
        "vllm==0.28.0 with middleware",
        "vllm==0.28.0 --stream-interval 4",
        "0.19.1",
    ]
    assert plan.arms[1].engine.script.rate == 0.3
    assert plan.arms[3].engine.fixes == ("middleware",)
    assert plan.arms[4].engine.flags == ("--stream-interval", "4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("blokcs = 3", "Did you mean `blocks`"),
        ("[factor]", "Did you mean `factors`"),
        ('[factors]\nthinkingKeep = ["all", "off"]', "Did you mean `thinking_keep`"),
        ('[baseline]\nbehavior = "well-formed"', "Did you mean `behaviour`"),
        ('[factors]\nids = ["kimi", "sanitized"]', "ids=sanitized.*Did you mean `sanitised`"),
        ('[baseline]\nfix = "proxi"', "Did you mean `proxy`"),
        ("agents = 3", r"belongs under \[baseline\]"),
        ("[baseline]\nblocks = 3", "belongs at the top"),
        ("# nothing yet", "sets nothing"),
        ("blocks = 0", ">= 1"),
        ('[factors]\nids = "kimi"', "must be a list"),
        ('[factors]\nids = ["kimi", "kimi"]', "two different levels"),
        ("[baseline]\nrate = 15", "between 0 and 1"),
        ('[baseline]\nserver_flags = "--api-key=abc"', "VLLM_API_KEY"),
        ('[baseline]\nserver_flags = "--x \'"', "cannot be read"),
        ('[baseline]\nengine = "http://127.0.0.1:1"\nfix = "middleware"', "an engine that swarm starts"),
        ('[baseline]\nengine = "http://127.0.0.1:1"\n[factors]\nrate = [0, 1]', "no lab"),
        ('[engines.a]\nurl = "http://127.0.0.1:1"', "needs a `kind`"),
        ('[engines.a]\nkind = "lab"', "no arm uses"),
        ('[engines.a]\nkind = "gpu"\nmodel = "m"\ntensor_paralel = 2', "Did you mean `tensor_parallel`"),
        ('[engines.a]\nkind = "lab"\nenvironment = {HF_TOKEN = "x"}', "Export it"),
        ('[baseline]\nengine = "olde"\n[engines.old]\nkind = "lab"', "Did you mean `old`"),
        (f'design = "factorial"\n[factors]\nseed = {[*range(99)]}\nramp = {[*range(99)]}', "9,801 arms"),
        ("blocks = ", "not valid TOML"),
        ("blocks = 3".encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 2**20 + "\n", "larger than", id="huge"),
    ],
)
def test_a_wrong_plan_says_what_to_change(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_each_stored_level_of_fix_turns_on_what_it_always_did():
    def repairs(level):
        return {repair.name for repair in REPAIRS if repair.is_on(FIXES[level].proxy)}

    assert repairs("proxy") == {"ids", "failed_thinking", "reasoning", "terminator"}
    assert all(repairs(level) == {level} for level in ("prevent", "strict", "unary", "rescue"))
    assert (repairs("recover"), repairs("retry")) == ({"continues", "recover"}, {"recover"})
    assert all(repairs(level) for level, fix in FIXES.items() if fix.proxy)
    assert repairs("cure") == {repair.name for repair in REPAIRS if repair.on_by_default}


def test_a_plan_saved_on_windows_is_the_same_plan(read):
    saved = "\ufeff# My plan\r\n\r\n" + TWO_FACTORS.replace("\n", "  \r\n")
    assert read(saved).fingerprint == read(TWO_FACTORS).fingerprint


def test_the_fingerprint_follows_the_settings_and_the_tasks_beside_the_plan(read, tmp_path):
    text = '[baseline]\ntasks = "tasks.txt"\n'
    (tmp_path / "tasks.txt").write_text("One task.")
    first = read(text).fingerprint
    assert read("retry_wait = 1\n" + text).fingerprint == first != read(text + "agents = 3").fingerprint
    (tmp_path / "tasks.txt").write_text("Another task.")
    assert read(text).fingerprint != first


def test_no_secret_is_in_what_gets_recorded(read, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-shell")
    plan = read(
        '# sk-from-the-shell\n[factors]\nengine = ["http://me:pw1@127.0.0.1:1", "HTTP://127.0.0.1:2?key=query-secret"]'
    )
    other = read("blocks = 9", endpoint="http://me:pw1@127.0.0.1:1/v1?key=query-secret")
    recorded = repr([(each.text, each.command, each.design) for each in (plan, other)])
    assert not [secret for secret in ("pw1", "query-secret", "sk-from-the-shell") if secret in recorded]


def test_an_endpoint_replaces_the_engine_unless_that_is_a_factor():
    overrides = Overrides(endpoint="http://127.0.0.1:1", model="m")
    assert load_plan("deployment", overrides).arms[0].engine == UrlEngine(url="http://127.0.0.1:1", model="m")
    with pytest.raises(UsageError, match="engine is a factor"):
        load_plan("fixes", overrides)


@pytest.mark.parametrize("name", shipped_plans())
def test_each_shipped_plan_can_reach_significance(name):
    plan = load_plan(name)
    assert plan_power(plan.design, run_size(plan.arms[0]).cost.requests).warnings == []


def test_a_dry_run_prices_the_plan_and_touches_nothing(stand_in):
    result = swarm_json("experiment", "reporter-gpu", "--dry-run", cwd=stand_in)
    assert result["requests"] == sum(arm["requests"] for arm in result["arms"]) > 0
    assert 0 < result["smallest_effect"] < 0.15
    assert "needs 8 GPU(s), but this machine offers 4" in result["warnings"][0]
    assert {path.name for path in stand_in.iterdir()} == {"bin", "notes"}


def test_a_dry_run_warns_of_too_few_blocks():
    done = swarm("experiment", "quick", "--dry-run", "--blocks", 5)
    assert "can never reach significance" in done.stdout
    assert "scripted" in done.stdout
