"""The terminal's summary, and the JUnit file."""

from xml.etree import ElementTree

import pytest

from ort_roundtrip.plugin.junit import FINDING, count_findings
from ort_roundtrip.report.terminal import summary_lines
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import Build, FindingRow


def row(cause, **more):
    return FindingRow("reload", "error", f"<{cause}>\x1b", cause=cause, **{"fails": True} | more)


@pytest.fixture
def report():
    report = Report(1, Build("onnxruntime", "1", "CPU"))
    report.cases["passed"] = 1
    report.unjudged["the reference lacks Foo"] = 4
    report.findings = [
        row("a", passes=["GemmTransposeFusion"], operators=["Gemm", "Transpose"], shrunk=False),
        row("b", shrunk=True),
        row("back", known="back", regression=True),
        row("excused", known="excused", regression=True, fails=False),
        row("old", known="old", title="An old bug", fails=False),
    ]
    return report


def test_terminal_says_what_is_known_of_each_finding(report, tmp_path):
    lines = summary_lines(report, tmp_path)
    assert lines[1:-1] == [
        "NEW: an error in the reload step: <a>\\x1b",
        "    passes: GemmTransposeFusion; operators: Gemm, Transpose; shrinking ran out of time",
        "NEW: an error in the reload step: <b>\\x1b",
        "REGRESSION back: an error in the reload step: <back>\\x1b",
        "known bugs met: excused, old",
        "regressions, which only --ort-strict fails: excused",
        "not judged: the reference lacks Foo (4)",
    ]


def test_junit_fails_once_for_each_finding_and_expects_known_bugs(report, tmp_path):
    def failed(name, *causes):
        marks = "".join(f'<property name="{FINDING}" value="{cause}"/>' for cause in causes)
        return f'<testcase name="{name}"><properties>{marks}</properties><failure/></testcase>'

    tests = [failed("first", "a"), failed("echo", "a"), failed("search", "a", "b"), failed("own")]
    path = tmp_path / "junit.xml"
    path.write_text(f"<testsuites><testsuite>{''.join(tests)}</testsuite></testsuites>")
    count_findings(path, report, tmp_path)
    suite = ElementTree.parse(path).find("testsuite")
    assert {case.get("name"): [(e.tag, e.get("type")) for e in case] for case in suite} == {
        "first": [("failure", None)],
        "echo": [("skipped", "pytest.skip")],
        "search": [("skipped", "pytest.skip")],
        "own": [("failure", None)],
        "error-b": [("failure", None)],
        "error-back": [("failure", None)],
        "excused": [("skipped", "pytest.xfail")],
        "old": [("skipped", "pytest.xfail")],
    }
    assert suite.attrib == {"tests": "8", "failures": "4", "skipped": "4"}


@pytest.mark.slow
def test_green_run_has_no_line_for_a_file_a_plugin_or_a_benchmark(shell):
    tests = "against_inline and 4-bit-token and load or threshold_holds and 1024-1"
    tests += " or ort-format-int4"
    ran = shell.command("run", "-k", tests, "--ort-margin=1000")
    assert ran.code == 0, ran.output
    assert "seed 1" in ran.output
    assert "benchmark" not in ran.output
    assert ".py" not in ran.output
    assert len(ran.output.splitlines()) < 16, ran.output


def test_misspelt_profile_is_a_usage_error(shell):
    shell.command("run", "--hypothesis-profile=quik").assert_refused("'quik'", "quick", code=4)
