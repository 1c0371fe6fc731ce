import json
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec import to_builtins
from msgspec.structs import replace

from analysis.export import write_export
from analysis.provenance import repeat_command
from analysis.report import write_report
from analysis.report.document import GITHUB_LIMIT, issue_markdown
from analysis.report.findings import find
from analysis.sources import open_study
from swarm.agents.settings import RunSettings
from swarm.cli.lab_options import lab_options
from swarm.cli.options import take_run_settings
from swarm.cli.run import command as run_command
from swarm.engines import LabEngine
from swarm.errors import SwarmError
from swarm.lab.script import LabScript
from swarm.record import SCRIPTED_NOTICE, RunInfo, Table
from swarm.render import markdown as markup
from tests.support.command import swarm, swarm_json
from tests.support.experiments import copies_ids, healthy, one_at_a_time, write_planted, write_run

HOSTILE = (
    "=1+1 </code><script>alert(1)</script> ![x](rates) [a](http://evil.test) @octocat $\\bad{$ | ``` \x1b[2J {{7}}"
)
LIKE_GITHUB = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"])
OWN_TAGS = {"h1", "h2", "h3", "p", "pre", "code", "strong", "blockquote", "ul", "li"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.outside_code, self._in_code = [], [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]
        self._in_code = tag == "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.outside_code += "" if self._in_code else data


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = write_planted(tmp_path_factory.mktemp("report") / "full", copies_ids)
    return folder, swarm_json("report", folder, "--export", folder.with_name("export"))


def test_the_findings_come_in_order_and_the_json_is_what_was_printed(reported):
    folder, printed = reported
    text = (folder / "findings.md").read_text()
    assert [line for line in text.splitlines() if line.startswith(("# ", "## "))] == [
        "# Verdict: client replay format",
        "## The fix",
        "## Evidence",
        "## Ruled out",
        "## Not tested",
        "## To repeat it",
        "## Terms",
    ]
    assert SCRIPTED_NOTICE in text.partition("## The fix")[0]
    assert text.count("(scripted model)**") == text.count("\n|---")
    assert "`thinking_keep=off`: the request did not change" in text.partition("## Not tested")[2]
    assert "thinking_keep" not in " ".join(printed["ruled_out"])
    assert json.loads((folder / "findings.json").read_text()) == printed


def test_an_experiment_its_report_and_its_export_are_their_owners_alone(reported):
    for folder in (reported[0], reported[0].with_name("export")):
        files = [path for path in (folder, *folder.rglob("*")) if path.name not in (".lock", "runs")]
        assert [path for path in files if path.stat().st_mode & 0o077] == []


def test_the_page_holds_its_five_plots_and_loads_nothing(reported):
    page = Page((reported[0] / "findings.html").read_text())
    assert [address[:27] for address in page.addresses] == ["data:image/png;base64,iVBOR"] * 5
    assert len(list((reported[0] / "plots").iterdir())) == 5


def test_the_export_is_small_and_gives_the_same_findings_and_comparison(reported):
    folder, export = reported[0], reported[0].with_name("export")
    assert sum(file.stat().st_size for file in export.iterdir()) < 70_000
    assert find(open_study(export)) == find(open_study(folder))
    compared = swarm_json("compare", export)
    assert compared["contrasts"] == reported[1]["outcomes"]["think_only_stops"]["contrasts"]
    assert compared["scripted"]
    assert swarm_json("compare", export / "runs.csv")["rates"] == compared["rates"]


def test_an_export_overwrites_only_an_export_and_a_damaged_one_is_refused(reported, tmp_path):
    study = open_study(shutil.copytree(reported[0].with_name("export"), tmp_path / "copy"))
    with pytest.raises(SwarmError, match="not empty"):
        write_export(study, reported[0])
    (tmp_path / "copy" / "outcomes.csv").write_text("block,arm\n0,baseline\n")
    with pytest.raises(SwarmError, match="damaged at line 2"):
        open_study(tmp_path / "copy")
    write_export(study, tmp_path / "copy")
    assert open_study(tmp_path / "copy").runs == study.runs


def test_hostile_text_stays_text_everywhere(tmp_path):
    design = one_at_a_time([("ids", "received")], blocks=6)
    design.arms[:] = [replace(arm, name=HOSTILE + arm.name, model=HOSTILE) for arm in design.arms]
    write_planted(tmp_path / "full", copies_ids, design, thinking=f"{HOSTILE}\n```\n# Verdict", name=HOSTILE)
    write_report(tmp_path / "full", tmp_path, export=tmp_path / "export")
    issue = Page(LIKE_GITHUB.render(text := (tmp_path / "findings.md").read_text()))
    assert set(issue.tags) <= OWN_TAGS
    assert issue.tags.count("h1") == 1
    assert not any(danger in issue.outside_code for danger in ("@", "://", "$"))
    assert "\x1b" not in text
    page = Page((tmp_path / "findings.html").read_text())
    assert set(page.tags) - OWN_TAGS == {"html", "head", "meta", "title", "style", "body", "main", "header", "img"}
    assert page.tags.count("img") == 5
    assert ",\"'=1+1" in (tmp_path / "export" / "runs.csv").read_text().replace(",'", ",\"'")
    assert open_study(tmp_path / "export").runs[0].arm == design.baseline.name


@given(
    st.lists(st.sampled_from([*"`` \n\\|*_<>[]()!#&@~a1-", "<b>", "](x)", "![", "&lt;", "www.a.b"]), max_size=14).map(
        "".join
    )
)
def test_no_cell_can_add_markup_or_a_column(cell):
    page = Page(LIKE_GITHUB.render(markup.table(Table("Title", ["A", "B"], [[cell, "last"]]), 10)))
    assert set(page.tags) <= OWN_TAGS
    assert page.tags.count("strong") == 1
    assert page.outside_code.split()[-1] == "last"
    assert "@" not in page.outside_code


def test_a_huge_table_is_cut_to_fit_an_issue(tmp_path):
    tables = [Table("Wide", ["A"] * 10, [["x" * 250] * 10] * 500)]
    text = issue_markdown(replace(find(open_study(write_run(tmp_path, healthy))), tables=tables))
    assert len(text) <= GITHUB_LIMIT
    assert "480 more rows are in findings.html" in text


def test_an_unfinished_experiment_says_so(tmp_path):
    report = write_report(write_planted(tmp_path, copies_ids, blocks=1))
    assert report.findings.caveats[0].startswith("Unfinished: 8 of 80 runs")


def test_a_saved_reply_is_reported_beside_the_user(tmp_path):
    choice = {"message": {"reasoning": "I will read it."}, "finish_reason": "stop"}
    (tmp_path / "reply.json").write_text(json.dumps({"choices": [choice]}))
    assert swarm("report", "reply.json", cwd=tmp_path).stdout.splitlines()[1] == "Verdict: not isolated"
    text = (tmp_path / "reply-report" / "findings.md").read_text()
    assert "Raw tokens would settle" in text
    assert "scripted" not in text


def test_what_cannot_be_reported_gets_a_message(tmp_path):
    with pytest.raises(SwarmError, match="is not a run folder"):
        open_study(tmp_path)
    shutil.rmtree(write_planted(tmp_path, healthy, blocks=1) / "runs" / "block000-arm01-try1")
    with pytest.raises(SwarmError, match="arm01-try1 is missing"):
        open_study(tmp_path)


SETTINGS = RunSettings(agents=3, stream=False, effort="", ramp=0.0, extra_body={"stop": ["it's"]})
SCRIPT = LabScript(behaviour="literal", seed=4, step_ms=3, lockstep=True, literal=("a</think>b", "c"))


def options_to_repeat(engine, path):
    info = RunInfo(
        endpoint="http://private.test",
        model="m",
        server_version=engine and engine.version,
        settings=to_builtins(SETTINGS),
        engine=json.loads(json.dumps(to_builtins(engine))),
    )
    command = repeat_command(info, path)
    assert "private.test" not in command
    return run_command.make_context("run", shlex.split(command)[2:]).params


@pytest.mark.parametrize(
    "engine",
    [
        LabEngine(),
        LabEngine(version="0.19.1", script=SCRIPT, flags=("--stream-interval", "4"), fixes=("middleware",)),
    ],
)
def test_a_lab_runs_command_gives_back_its_settings_and_its_engine(tmp_path, engine):
    given = options_to_repeat(engine, tmp_path)
    assert lab_options(lambda lab, **_: lab.spec())(**given) == engine
    assert (given["endpoint"], take_run_settings(given)) == (None, replace(SETTINGS, dialect=engine.dialect))


def test_a_runs_command_hides_its_server(tmp_path):
    given = options_to_repeat(None, tmp_path)
    assert (given["endpoint"], given["model"], take_run_settings(given)) == ("http://localhost:8000", "m", SETTINGS)
