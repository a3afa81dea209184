"""Files that users have already written still open, with nothing lost.

The samples in formats/ are never regenerated. A new format gets new samples beside them.
"""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from ort_roundtrip import Block, Case, Externalize, Recipe, Reload
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.report.report import read_report
from ort_roundtrip.triage.ledger import read_ledger
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.files import read_case

SAMPLES = Path(__file__).with_name("formats")


def stored(name):
    return json.loads((SAMPLES / name).read_text(encoding="utf-8"))


def test_case():
    assert to_json(read_case(SAMPLES / "case.json")) == stored("case.json")["case"]


@pytest.mark.parametrize("name", ["report.json", "red-run/report.json", "timed-run/report.json"])
def test_report(name):
    document, opened = stored(name), read_report(SAMPLES / name).to_json()
    for key in document.keys() - {"format"}:
        assert opened[key] == document[key], key


def test_ledger():
    bug, limit = read_ledger(SAMPLES / "ledger.toml")
    assert (bug.is_limit, bug.is_unsteady, limit.is_limit) == (False, True, True)
    assert (bug.upstream, bug.notes) == ("https://example.com/issues/1", "Free text.")
    assert (limit.stages, limit.symptoms) == (("reload",), ("error",))
    bundle = read_bundle(SAMPLES / "bundle")
    assert bug.looks_like(bundle.finding)
    assert bug.fits(bundle.case, bundle.finding, frozenset())
    assert not limit.looks_like(bundle.finding)
    covered = [bug.covers(Version(v), bug.provider) for v in ("1.30.0", "1.31.0", "1.32.0")]
    assert covered == [True, False, True]


def test_bundle():
    bundle = read_bundle(SAMPLES / "bundle")
    steps = (Externalize(threshold=0), Reload())
    assert bundle.case == Case(Recipe((Block(size=0),)), steps)
    assert bundle.case == read_case(SAMPLES / "bundle" / "case.json")
    assert to_json(bundle.finding) == stored("bundle/bundle.json")["finding"]
    assert bundle.source.feeds((2,))["x0"].shape == (2, 32)


@pytest.mark.network
def test_bundle_still_reproduces_its_fault(shell):
    ran = shell.command("replay", SAMPLES / "bundle", "--ort=1.30.0")
    assert ran.last_line.startswith("reproduced on onnxruntime 1.30.0"), ran.output
