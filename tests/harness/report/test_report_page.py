"""report.html, summary.md and the command that merges runs."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

HOSTILE = '<script>alert(1)</script> "><img src=x> ``` | [a](http://x) {{7*7}} @me \x1b[2J'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.tables, self._table = set(), "", {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "table":
            self._table = self.tables[dict(attributes).get("id", len(self.tables))] = []
        elif tag == "tr":
            self._table.append([])
        elif tag in ("td", "th"):
            self._table[-1].append("")

    def handle_endtag(self, tag):
        if tag == "table":
            self._table = None

    def handle_data(self, data):
        self.text += data
        if self._table and self._table[-1]:
            self._table[-1][-1] = " ".join(f"{self._table[-1][-1]} {data}".split())


def page(folder="out"):
    return Page(Path(folder, "report.html").read_text(encoding="utf-8"))


def finding(message="it broke", known=None, **more):
    row = {"stage": "reload", "symptom": "error", "origin": "generated", "bundle": None}
    return row | {"message": message, "known": known} | more


def write_run(folder, version, *findings, **more):
    """With only the keys that the first reports had."""
    runtime = {
        "distribution": "onnxruntime",
        "version": version,
        "provider": "CPUExecutionProvider",
    }
    cases = {"passed": 5, "failed": 0, "known": 0, "unsupported": 0}
    report = {"format": 1, "seed": 1, "runtime": runtime, "cases": cases, "findings": findings}
    Path(folder).mkdir(parents=True)
    Path(folder, "report.json").write_text(json.dumps(report | more))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_matrix_has_releases_in_order_new_findings_first_and_shards_summed(command):
    write_run("runs/a", "1.9.0", finding(known="old-bug", count=2))
    write_run("runs/b/seed-1", "1.10.0", finding(known="old-bug"), finding())
    write_run("runs/b/seed-2", "1.10.0", finding())
    write_run("later", "1.11.0", fixed_here=["old-bug"])
    output = command("report", "later", "runs", "runs/a", "--ort-out=out", code=1)
    assert "1 new finding in 20 cases" in output
    assert page().tables["matrix"] == [
        ["fault", "1.9.0", "1.10.0", "1.11.0"],
        ["new 1 an error in the reload step: it broke", "", "2", ""],
        ["old-bug an error in the reload step: it broke", "2", "1", "fixed"],
    ]


@pytest.mark.parametrize(
    ("flaw", "phrase"),
    [
        ({"failed_tests": ["test_x"]}, "1 run failed"),
        ({"interrupted": True}, "1 run interrupted"),
        ({"cases": {"unsupported": 3}}, "1 run tested nothing"),
    ],
)
def test_run_without_findings_is_not_always_green(command, flaw, phrase):
    write_run("sound", "1.9.0", finding(known="old-bug"))
    write_run("flawed", "1.10.0", **flaw)
    command("report", "sound")
    assert phrase in command("report", "sound", "flawed", code=1)


def test_page_opens_with_the_answer_and_folds_the_old_faults_away(command):
    timing = {"metric": "run", "verdict": "faster", "ratio": 0.5, "low": 0.4, "high": 0.6}
    write_run(
        "run",
        "1.9.0",
        finding("it broke"),
        finding(known="old-bug"),
        finding(known="back", title="It is back", regression=True),
        fixed_here=["mended"],
        better={"crash on Gather": 3},
        unjudged={"no reference": 2},
        timings=[timing | {"name": f"of-{each}", "against": each} for each in ("step", "runtime")],
    )
    command("report", "run", "--ort-out=out", code=1)
    html = Path("out/report.html").read_text(encoding="utf-8")
    worse, better, unjudged = re.findall(r"<section id=.*?</section>", html, re.S)
    assert all(words in worse for words in ("it broke", "1 known regression", "It is back"))
    assert all(words in better for words in ("mended", "3 cases failed only", "of-runtime"))
    assert "of-step" not in better
    assert "2 checks left out" in unjudged
    assert html.index(unjudged) < html.index('class="timings"') < html.index("old-bug")
    assert re.search(r'<details class="part">\s*<summary id="faults">', html)


def test_two_builds_of_one_version_have_a_column_each(command):
    runtime = {
        "distribution": "onnxruntime",
        "version": "1.9.0",
        "provider": "CPUExecutionProvider",
    }
    write_run("a", "1.9.0")
    write_run("b", "1.9.0", finding(), runtime=runtime | {"label": "local build 1f"})
    command("report", "a", "b", "--ort-out=out", code=1)
    assert page().tables["matrix"][0] == ["fault", "1.9.0", "1.9.0 (local build 1f)"]


def test_text_from_a_model_stays_text(command):
    timing = {"name": HOSTILE, "against": "step", "metric": "run", "verdict": HOSTILE}
    rows = (finding(HOSTILE, case=HOSTILE, bundle=HOSTILE[:30]), finding(HOSTILE, known=HOSTILE))
    timings = [timing | {"ratio": 0, "low": 0, "high": 1e9}]
    write_run("run", HOSTILE, *rows, warnings=[HOSTILE], timings=timings)
    assert "\x1b" not in command("report", "run", "--ort-out=out", code=1)
    markdown = Path("out/summary.md").read_text(encoding="utf-8")
    summary = Page(MarkdownIt("js-default", {"html": True}).render(markdown))
    for shown in (page(), summary):
        assert HOSTILE.removesuffix("\x1b[2J") in shown.text
        assert not shown.tags & {"script", "img", "link"}
    assert "a" not in summary.tags
    assert [len(row) for row in summary.tables[1]] == [2, 2]


def test_page_takes_no_file_from_outside_the_run(command):
    Path("secret").mkdir()
    Path("secret/reproduce.py").write_text("the secret")
    write_run("run", "1.9.0", finding(bundle="../secret"))
    command("report", "run", "--ort-out=out", code=1)
    assert "the secret" not in page().text


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (None, "There is no report.json in run"),
        ("{", "is not valid JSON"),
        ('{"format": 2}', "Upgrade ort-roundtrip"),
        ('{"format": 1}', "has no `cases`"),
        ('{"format": 1, "seed": 1, "runtime": 3, "cases": {}, "findings": []}', "at runtime"),
    ],
)
def test_bad_input_is_named(command, content, phrase):
    Path("run").mkdir()
    if content:
        Path("run/report.json").write_text(content)
    assert phrase in command("report", "run", code=2)


def test_stored_report_makes_a_page(command):
    shutil.copytree(Path(__file__).parents[1] / "formats", "stored")
    command("report", "stored", "--ort-out=out", code=1)
    assert len(page().tables["matrix"]) > 1


def test_red_run_tells_each_reader_of_its_finding(plant, off_by_one, shell):
    Path("job.md").write_text("an earlier step\n")
    words = (f"--ort={plant(off_by_one)}", "--junitxml=junit.xml")
    one_test = ("-k", "test_threshold_holds_to_the_byte and 1024-1")
    ran = shell.command("run", *words, *one_test, env={"GITHUB_STEP_SUMMARY": "job.md"})
    (row,) = ran.new_findings
    job = Path("job.md").read_text(encoding="utf-8")
    assert job.startswith("an earlier step\n")
    for text in (page(ran.out).text, job, ElementTree.parse("junit.xml").find(".//failure").text):
        assert row["message"].splitlines()[0] in text
        assert "model=Recipe()," in text
        assert f"ort-roundtrip replay {Path(ran.out.name, row['bundle'])} " in text
    assert (ran.out / row["bundle"] / "reproduce.py").read_text("utf-8") in page(ran.out).text
    (writers,) = (r for r in page(ran.out).tables["coverage"] if r[0] == "externalize.writer")
    assert writers[1] == "1"
