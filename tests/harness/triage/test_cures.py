"""A known bug is told by its cure, and cannot stand in for another fault."""

import sys
from dataclasses import replace

import onnx
import pytest

from ort_roundtrip import (
    Block,
    Case,
    Compile,
    Externalize,
    FixShapes,
    ModelFile,
    Move,
    OrtSave,
    Recipe,
    Reload,
)
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.model import generate
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.experiments import EXPERIMENTS, changed_by
from ort_roundtrip.triage.ledger import read_ledger
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.steps import Tool

LEDGER = """\
format = 2

[[bug]]
id = "packs"
title = "A saved pre-pack gives wrong values"
releases = ">=1.17"
symptoms = "wrong-value"
facts = ["prepacks", "op=MatMul or op=Gemm"]
cure = "no-prepacks"
"""
WRONG_WITH_PACKS = """
def on_run(session, outputs):
    if session.has_data_file and b"prepacked" in session.model.SerializeToString():
        outputs[0] = outputs[0] * 2
"""
FAILS_WITH_PACKS_AND_IS_WRONG_WITHOUT = """
def on_run(session, outputs):
    if session.has_data_file and b"prepacked" in session.model.SerializeToString():
        raise RuntimeError("bad pack")
    if session.has_data_file:
        outputs[0] = outputs[0] + 1
"""
# As if the pass went wrong: the fault needs it to be on.
WRONG_FUSION = """
plain_init = ort.InferenceSession.__init__

def init(self, given, options=None, *arguments, **keywords):
    is_on = options and options.graph_optimization_level != ort.GraphOptimizationLevel(0)
    self.fuses = is_on and {name!r} not in keywords.get("disabled_optimizers", ())
    plain_init(self, given, options, *arguments, **keywords)

ort.InferenceSession.__init__ = init

def on_run(session, outputs):
    if session.fuses and b"Gemm" in session.model.SerializeToString():
        outputs[0] = outputs[0] + 1
"""
PACKED = Case(Recipe(), (OrtSave(data_file="w.bin", prepacks=True), Reload()))


@pytest.fixture
def run_on(tmp_path, request):
    def opened(python, ledger=LEDGER, **settings):
        (tmp_path / "ledger.toml").write_text(ledger)
        chosen = {"runtime": str(python), "ledger": str(tmp_path / "ledger.toml"), **settings}
        manager = open_run(Settings(tmp_path / "out", **chosen))
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        return manager.__enter__()

    return opened


@pytest.fixture(scope="module")
def wrong_with_packs(plant):
    return plant(WRONG_WITH_PACKS)


def test_entry_fits_a_generated_model_and_a_file_alike(run_on, wrong_with_packs, tmp_path):
    triage = run_on(wrong_with_packs).triage
    onnx.save(generate(Recipe(), 0).model, tmp_path / "mine.onnx")
    for case in (PACKED, replace(PACKED, model=ModelFile(str(tmp_path / "mine.onnx")))):
        outcome = triage.outcome(case)
        assert (outcome.status, outcome.finding.known) == ("known", "packs")


def test_look_alike_that_the_cure_leaves_is_new(run_on, plant, off_by_one):
    assert run_on(plant(off_by_one)).triage.outcome(PACKED).status == "failed"


def test_cure_that_only_takes_the_data_file_away_explains_nothing(run_on, plant, off_by_one):
    ledger = LEDGER.replace('"prepacks", ', "").replace("no-prepacks", "cut MatMul")
    case = Case(Recipe(), (Externalize(), Reload()))
    assert run_on(plant(off_by_one), ledger).triage.outcome(case).status == "failed"


def test_fault_behind_a_known_one_is_found_and_both_are_reported(run_on, plant):
    run = run_on(
        plant(FAILS_WITH_PACKS_AND_IS_WRONG_WITHOUT), LEDGER.replace("wrong-value", "error")
    )
    filed = run.check(PACKED).group.filed
    assert (filed.row.symptom, filed.row.cures[0]) == ("wrong-value", "inline-weights")
    assert [row.known for row in run.report.findings] == ["packs", None]


@pytest.mark.parametrize(
    "name", ["GemmActivationFusion", "GemmTransposeFusion"], ids=["pass", "rule"]
)
def test_finding_names_the_pass_or_the_rule(run_on, plant, name):
    run = run_on(plant(WRONG_FUSION.format(name=name)))
    gemm = Block("gemm", options=(("relu", True),))
    row = run.check(Case(Recipe((Block(), gemm)), (Externalize(), Reload()))).group.filed.row
    assert (row.passes, row.shrunk, row.script_fails) == ([name], True, True)
    assert "Gemm" in row.operators
    assert "MatMul" not in row.operators
    draft = (run.settings.out / row.bundle / "report.md").read_text(encoding="utf-8")
    assert all(word in draft.splitlines()[0] for word in ("Gemm", name, "wrong values"))


@pytest.mark.parametrize(
    ("is_local", "strict", "status"),
    [(True, False, "failed"), (False, True, "failed"), (False, False, "known")],
    ids=["local build", "strict", "released wheel"],
)
def test_known_bug_that_the_baseline_lacks_is_a_regression(
    run_on, wrong_with_packs, monkeypatch, is_local, strict, status
):
    monkeypatch.setattr(
        "ort_roundtrip.triage.run.open_runtime",
        lambda *given: replace(open_runtime(*given), is_local_build=is_local),
    )
    run = run_on(wrong_with_packs, baseline=sys.executable, strict=strict)
    checked = run.check(PACKED, "pinned")
    (row,) = run.report.findings
    assert (checked.outcome.status, row.known, row.regression) == (status, "packs", True)
    assert (run.report.result == "failed") == (status == "failed")
    assert status == "known" or "REGRESSION" in checked.group.filed.story


def test_known_bug_that_the_baseline_has_too_is_no_regression(run_on, wrong_with_packs):
    run = run_on(wrong_with_packs, baseline=str(wrong_with_packs), strict=True)
    assert run.check(PACKED).outcome.status == "old"
    assert not run.report.findings[0].regression


def test_bug_of_the_baseline_alone_is_news_of_a_fix(run_on, plant):
    ledger = LEDGER.replace('"prepacks", ', "").replace("no-prepacks", "disable GemmSumFusion")
    run = run_on(
        sys.executable, ledger, baseline=str(plant(WRONG_FUSION.format(name="GemmSumFusion")))
    )
    outcome = run.check(Case(Recipe((Block("gemm"),)), (Externalize(), Reload()))).outcome
    assert (outcome.status, run.report.better.total(), run.report.findings) == ("passed", 1, [])


def test_fixed_bug_that_returns_is_new_and_is_named(run_on, wrong_with_packs):
    run = run_on(wrong_with_packs, LEDGER.replace(">=1.17", ">=1.21,<1.23"))
    filed = run.check(PACKED).group.filed
    assert filed.row.known is None
    assert "a known bug of other releases, packs" in filed.story
    assert "packs is known in 1.21.0 to 1.22.1." in filed.story


@pytest.mark.parametrize("name", [name for name, each in EXPERIMENTS.items() if each.suits])
def test_experiment_keeps_the_steps_in_place_and_changes_nothing_twice(name):
    steps = (
        Externalize(attributes=True, data_file="é"),
        Move("hard-links"),
        Tool(),
        FixShapes("ort-command"),
        Compile(weights="callback-file"),
        OrtSave("ort", "w", prepacks=True, runtime_optimizations=True),
        Reload(
            "bytes", run="concurrent", threads="several", memory="neither", max_shapes="largest"
        ),
    )
    case = Case(ModelFile("m.onnx"), (*steps, FixShapes()))
    once = changed_by(case, [name])
    assert once != case
    assert (len(once.steps), changed_by(once, [name])) == (len(case.steps), once)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"prepacks"', '"pre-packs"', "no fact 'pre-packs'; use prepacks"),
        ('"prepacks"', '"load=byts"', "no load 'byts'"),
        ('"prepacks"', '"type=half"', "no type 'half'"),
        ('"prepacks"', '"save.prepack=True"', "no save option 'prepack'"),
        ('"no-prepacks"', '"no-packs"', "no cure 'no-packs'"),
        ('"no-prepacks"', '"disable"', "takes an argument"),
        ('cure = "no-prepacks"', "", "it needs cure"),
    ],
)
def test_misspelt_fact_or_cure_is_refused(tmp_path, old, new, message):
    (tmp_path / "ledger.toml").write_text(LEDGER.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_ledger(tmp_path / "ledger.toml")
