"""Make pytest's JUnit file count findings: each fails once, however many tests met it."""

import textwrap
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, parse

from ort_roundtrip.report.terminal import expected_failure_text, finding_line, notes_on
from ort_roundtrip.report.wording import replay_command, what_happened
from ort_roundtrip.text import plain
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import FindingRow

# A test that findings failed has this property for each, with its cause.
FINDING = "ort-finding"
_COUNTS = {"tests": "testcase", "failures": "testcase/failure", "skipped": "testcase/skipped"}


def count_findings(path: Path, report: Report, out: Path) -> None:
    document = parse(path)
    suite = next(document.iter("testsuite"))
    failing = {row.cause: row for row in report.new_findings}
    held = _keep_one_test_for_each(suite, failing)
    for row in report.findings:
        if row.cause not in failing:
            why = plain(row.title or expected_failure_text(row))
            case = _new_case(suite, "known_bugs", row.known or row.cause)
            SubElement(case, "skipped", type="pytest.xfail", message=why)
        elif row.cause not in held:
            case = _new_case(suite, "findings", f"{row.symptom}-{row.cause}")
            SubElement(case, "failure", message=finding_line(row)).text = _story(row, out)
    for name, elements in _COUNTS.items():
        suite.set(name, str(len(suite.findall(elements))))
    document.write(path, encoding="utf-8", xml_declaration=True)


def _keep_one_test_for_each(suite: Element, failing: dict[str, FindingRow]) -> set[str]:
    """The first test to meet a finding alone keeps its failure. The others point to theirs."""
    held: set[str] = set()
    for case in suite.iter("testcase"):
        causes, failure = _take_causes(case), case.find("failure")
        # A worker that was lost may have sent its test, and not its finding.
        if failure is None or not causes or not failing.keys() >= set(causes):
            continue
        if len(causes) == 1 and causes[0] not in held:
            held.add(causes[0])
            failure.set("message", finding_line(failing[causes[0]]))
        else:
            lines = "; ".join(finding_line(failing[cause]) for cause in causes)
            failure.tag = "skipped"
            failure.attrib = {"type": "pytest.skip", "message": f"counted elsewhere: {lines}"}
    return held


def _take_causes(case: Element) -> list[str]:
    """Read and remove a test's properties, which JUnit's stricter schemas do not allow."""
    causes = []
    for properties in case.findall("properties"):
        for each in properties.findall(f"property[@name='{FINDING}']"):
            causes.append(each.attrib["value"])
            properties.remove(each)
        if len(properties) == 0:
            case.remove(properties)
    return causes


def _new_case(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=group, name=plain(name), time="0")


def _story(row: FindingRow, out: Path) -> str:
    parts = [f"{what_happened(row.symptom, row.stage)}:", textwrap.indent(row.message, "    ")]
    parts += [*row.explanation, *notes_on(row)]
    if row.bundle:
        parts += ["", row.case or "", "", replay_command(out, row)]
    return plain("\n".join(parts))
