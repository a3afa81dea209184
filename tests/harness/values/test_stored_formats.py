"""Files that users have already written still open, with nothing lost.

The samples in formats/ are never regenerated. A new format gets new samples beside them.
"""

import hashlib
import json
from pathlib import Path

import pytest
from packaging.version import Version

from ort_roundtrip import Block, Case, Externalize, Recipe, Reload
from ort_roundtrip.generate.model import generate
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.triage.ledger import read_ledger
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_case
from ort_roundtrip.values.report import read_report

SAMPLES = Path(__file__).parents[1] / "formats"


def stored(name):
    return json.loads((SAMPLES / name).read_text(encoding="utf-8"))


def holds(opened, document):
    """What was opened has all of the document, and may have keys that came later."""
    if isinstance(document, dict):
        return all(key in opened and holds(opened[key], each) for key, each in document.items())
    if isinstance(document, list):
        return len(opened) == len(document) and all(map(holds, opened, document))
    return opened == document


def test_case():
    assert to_json(read_case(SAMPLES / "case.json")) == stored("case.json")["case"]


@pytest.mark.parametrize("folder", [".", "red-run", "timed-run", "cost-run"])
def test_report(folder):
    name = f"{folder}/report.json"
    document, opened = stored(name), read_report(SAMPLES / name).to_json()
    del document["format"]
    assert holds(opened, document)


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


def test_stored_recipe_builds_the_graph_weights_and_inputs_that_it_did():
    for sample in stored("built.json"):
        case = decoded(sample["case"], Case, "built.json")
        built = generate(case.model, case.seed, 21)
        parts = [
            built.model.SerializeToString(),
            *(a.tobytes() for a in built.feeds((2, 3)).values()),
        ]
        assert hashlib.sha256(b"".join(parts)).hexdigest()[:16] == sample["digest"], case


def test_ledger_of_format_2():
    bug, limit = read_ledger(SAMPLES / "ledger-2.toml")
    assert bug.facts == (("op=Gemm", "op=MatMul"), ("not subgraph",), ("Gemm.alpha",))
    assert bug.cure == ("disable GemmSumFusion", "inline-below 128")
    assert (bug.is_of_some_processors, limit.is_limit, limit.cure) == (True, True, ())


def test_bundle_of_a_cost_keeps_what_its_facts_said():
    cost = read_bundle(SAMPLES / "cost-bundle").finding.cost
    assert (cost.against, cost.metric, cost.blames) == ("runtime", "nodes", ("GreaterOrEqual",))
    assert cost.growth == (("nodes", 4.0),)


@pytest.mark.network
def test_bundle_of_a_cost_still_reproduces_it(shell):
    ran = shell.command("replay", SAMPLES / "cost-bundle", "--ort=1.27.0", "--ort-baseline=1.26.0")
    assert ran.last_line.startswith("reproduced on onnxruntime 1.27.0"), ran.output
