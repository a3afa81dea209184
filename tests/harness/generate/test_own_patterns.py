"""`--ort-patterns` takes a folder of patterns, for passes that this project has never heard of."""

import sys
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from packaging.version import Version

from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.as_written import firing_case
from ort_roundtrip.generate.own_patterns import add_patterns
from ort_roundtrip.generate.patterns import OWN_PATTERNS, parse_pattern, patterns
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.focus import corpus, families, focus_of
from ort_roundtrip.search.mutants import check_near_misses
from ort_roundtrip.search.variants import Mutator
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.triage.verdict import Triage

NEW_FUSION = Path(__file__).parents[1] / "new_fusion"
PATTERN = (NEW_FUSION / "neg_of_sub.onnxtxt").read_text()
FUSION = (NEW_FUSION / "fusion.py").read_text()


@pytest.fixture
def add(tmp_path):
    def added(text=PATTERN, name="neg_of_sub.onnxtxt", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        add_patterns([tmp_path])

    yield added
    OWN_PATTERNS.clear()


def test_own_pattern_has_a_round_trip_a_test_of_its_name_and_a_focus(add):
    add(PATTERN.replace("NegSubFusion", "MatMulAddFusion NegSubFusion"))
    everything = focus_of([], dict)
    assert "neg_of_sub" in corpus(everything, 1, Version("1.32.0"))
    assert families(everything)["neg_of_sub"] == ["neg_of_sub"]
    assert focus_of(["NegSubFusion"], dict).patterns == ("neg_of_sub",)


def test_own_pattern_leaves_the_mutants_of_the_shipped_ones_as_they_were(add):
    def mutants():
        mutator = Mutator(Random(0), 21, {})
        return [each.text for each in islice(mutator.singles(mutator.root("matmul_add")), 36)]

    before = mutants()
    add()
    assert mutants() == before


def test_folder_may_be_given_twice_and_hold_other_files(add, tmp_path):
    (tmp_path / "._neg_of_sub.onnxtxt").write_bytes(b"\0\5\26\7")
    (tmp_path / "README.md").write_text("Ours.")
    add(name="neg_of_sub.ONNXTXT", encoding="utf-8-sig")
    add_patterns([tmp_path])
    assert list(OWN_PATTERNS) == ["neg_of_sub"]


def test_shipped_patterns_pass_the_checks_of_a_users_own(pytestconfig):
    add_patterns([pytestconfig.rootpath / "models" / "patterns"])
    assert not OWN_PATTERNS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Neg(d)", "Neg(d", r"malformed: \[ParseError at position \(line: 10.*\n"),
        ("Neg(d)", "Negate(d)", "No Op registered for Negate"),
        ("Neg(d)", "Neg(e)", "input 'e'"),
        ("float[batch, 4] b", "int64[batch, 4] b", "inconsistent type"),
        ("float[batch, 4] b", "float[?, 4] b", "b must be a tensor with a size"),
        ("float[batch, 4] b", "seq(float[4]) b", "b must be a tensor with a size"),
        ("float[batch, 4] b", "float[5, 4] b", "rejects it at its sizes"),
        ('"" : 17', '"ai.onnx.ml" : 3', "needs the default domain"),
        ('"passes"', '"ranges": "c=1..2", "passes"', '"ranges" names c'),
        ('"passes"', '"shapes": "fixed", "passes"', "must be static or declared"),
    ],
)
def test_bad_pattern_is_refused_with_its_path_and_the_cause(add, old, new, cause):
    with pytest.raises(InputError, match=f"neg_of_sub.onnxtxt is .*{cause}"):
        add(PATTERN.replace(old, new))


def test_output_that_an_unknown_operator_makes_must_be_inferable(add):
    text = PATTERN.replace('"" : 17', '"" : 17, "acme" : 1').replace("Neg(d)", "acme.Sum(d)")
    with pytest.raises(InputError, match="type and rank of y cannot be inferred"):
        add(text.replace("float[batch, 4] y", "float[batch] y"))


def test_bad_folder_or_file_is_refused(add, tmp_path):
    with pytest.raises(InputError, match=r"no \.onnxtxt file in"):
        add_patterns([tmp_path])
    with pytest.raises(InputError, match=r"takes a folder\. .*absent"):
        add_patterns([tmp_path / "absent"])
    with pytest.raises(InputError, match="is not UTF-8 text"):
        add(name="matmul_add.onnxtxt", encoding="utf-16")
    with pytest.raises(InputError, match="already called matmul_add"):
        add(name="matmul_add.onnxtxt")
    assert "NegSubFusion" not in patterns()["matmul_add"].passes


def firing_outcome(text, python, baseline=None):
    with open_runtime(str(python)) as runtime, open_runtime(baseline) as other:
        case = firing_case(parse_pattern("neg_of_sub", text), runtime.version)
        return Triage(Runtimes(runtime, other if baseline else runtime)).outcome(case)


@pytest.mark.slow
def test_rule_of_an_unknown_name_must_fire(plant):
    python = plant(FUSION + "LOGGED_AS = 'Level1_RuleBasedTransformer'")
    text = PATTERN.replace('"passes"', '"rules"')
    assert firing_outcome(text, python).status == "passed"
    finding = firing_outcome(text.replace("NegSubFusion", "NegSubFuson"), python).finding
    assert "NegSubFuson did not rewrite" in finding.message


def test_wrong_new_pass_is_a_regression_though_it_does_not_fire_on_the_baseline(plant):
    python = plant(FUSION.replace("sub.input.reverse()", "pass"))
    finding = firing_outcome(PATTERN, python, baseline=str(plant(""))).finding
    assert (finding.symptom, finding.regression, finding.old) == ("wrong-value", True, False)


def test_pass_that_does_not_fire_fails_though_the_baseline_lacks_it_too(add, tmp_path):
    add()
    with open_run(Settings(tmp_path / "out", baseline=sys.executable)) as run:
        (group,) = check_near_misses(run, ["neg_of_sub"], 0)
    assert "NegSubFusion did not rewrite" in group.finding.message
    assert run.report.new_findings
