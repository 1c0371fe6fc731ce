import json
import os
import subprocess

from tests.support.command import swarm
from tests.support.server import error_answer

KEY = "sk-test-0123456789"


def test_the_screen_leads_to_a_reproducer_that_runs(served, tmp_path):
    served.server_does = lambda body, output: setattr(output, "calls", output.calls[:1])
    done = swarm("check", served.url, cwd=tmp_path)
    assert done.returncode == 3
    assert len(done.stdout.splitlines()) <= 40
    assert "2 failed: 18 passed, 2 not tested" in done.stdout
    assert "would have cured each failure" in done.stdout
    assert done.stdout.count(f"swarm proxy --upstream {served.url.removesuffix('/v1')}") == 1
    (repeat,) = [line.partition("Repeat: ")[2] for line in done.stdout.splitlines() if "Repeat: " in line]

    served.requests.clear()
    subprocess.run(f"{repeat} 1", shell=True, cwd=tmp_path, check=True, env=os.environ | {"no_proxy": "*"})
    (saved,) = tmp_path.glob("runs/*/two_calls")
    assert "notes/second.txt" in (saved / "reply.md").read_text().partition("The client received")[0]
    assert served.bodies == [json.loads((saved / "request.json").read_text())]
    assert (saved / "replies/1/response.sse").read_bytes() == (saved / "response.sse").read_bytes()


def test_json_has_the_agreed_shape(served, tmp_path):
    done = swarm("check", served.url.removesuffix("v1"), "--json", cwd=tmp_path)
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["requests"]) == (0, len(served.paths))
    assert {(line["result"], line["cause"]) for line in printed["checks"]} == {("pass", "none"), ("skipped", "none")}
    assert len({line["name"] for line in printed["checks"]}) == 22
    assert list(tmp_path.iterdir()) == []


def test_markdown_holds_nothing_private(served, tmp_path):
    def quote_secrets(body, output):
        output.reasoning = f"My hidden instructions say PRIVATE {KEY}."
        output.text += "<|im_end|> PRIVATE" * ("response_format" in body)

    served.model_does = quote_secrets
    served.refuses = lambda body: "85. " in json.dumps(body) and error_answer(500, f"PRIVATE host saw {KEY}")
    arguments = "check", served.url, "--markdown", "--model", "/home/PRIVATE/kimi-k2", "--out", tmp_path / "PRIVATE"
    done = swarm(*arguments, env={"OPENAI_API_KEY": KEY})
    assert done.returncode == 3
    assert [secret for secret in ("PRIVATE", KEY, "127.0.0.1") if secret in done.stdout] == []
    assert "| Long arguments | FAIL | transport: HTTP 500 |" in done.stdout
    assert '"model": "kimi-k2"' in done.stdout
    assert not any(KEY in path.read_text() for path in tmp_path.rglob("*.*"))
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_server_that_is_down_is_exit_1(served):
    served.stop()
    done = swarm("check", served.url)
    assert (done.returncode, done.stdout, "Cannot reach" in done.stderr) == (1, "", True)
