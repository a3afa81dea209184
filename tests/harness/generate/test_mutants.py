"""Mutants are valid, reach a fault that their pattern misses, and are aimed by --ort-focus."""

import hashlib
from random import Random

import onnx
import pytest

from ort_roundtrip.engine.source import source_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.mutant import build_mutant
from ort_roundtrip.generate.mutations.registry import MUTATIONS
from ort_roundtrip.generate.patterns import patterns
from ort_roundtrip.locations import suite_root
from ort_roundtrip.search.focus import focus_of
from ort_roundtrip.search.lineage import Lineages
from ort_roundtrip.search.mutants import check_near_misses
from ort_roundtrip.search.variants import Mutator
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.node_facts import node_facts
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import read_case
from ort_roundtrip.values.models import Mutant

OPSET = 21
# With the optimizer on, the result is a thousandth too large where a Gemm has a negative alpha.
FORGETS_A_CHECK = """
    def on_run(session, outputs):
        level = session.get_session_options().graph_optimization_level
        attributes = [each for node in session.model.graph.node for each in node.attribute]
        if int(level) and any(each.name == "alpha" and each.f < 0 for each in attributes):
            outputs[0] = outputs[0] * outputs[0].dtype.type(1.001)
"""
DIV_MUL_BEHIND = """
    <ir_version: 8, opset_import: ["": 17], metadata_props: ["ranges": "divisor=1..4"]>
    mutant (float[4] x, float[4] divisor) => (float[4] y) <float one = {1}> {
      same = NO_OP(x)
      inverse = Div(one, divisor)
      y = Mul(inverse, same)
    }
"""


def singles(name):
    mutator = Mutator(Random(0), OPSET, {})
    return list(mutator.singles(mutator.root(name)))


def test_every_kind_of_mutation_gives_valid_models_and_none_twice():
    variants = [
        *singles("gemm_leaky_relu"),
        *singles("qdq_sigmoid"),
        *singles("matmul_add"),
        *singles("pad_max_pool"),
    ]
    assert {each.mutations[0].partition(":")[0] for each in variants} == MUTATIONS.keys()
    assert len({(each.text, *each.config.items()) for each in variants}) == len(variants)
    for variant in variants:
        onnx.checker.check_model(build_mutant(Mutant(variant.text), 0).model, full_check=True)


def test_search_takes_each_opset_and_type_first_and_then_mutates_from_them():
    lineages = Lineages(Random(0), ["qdq_sigmoid"], Mutator(Random(0), OPSET, {}))
    kinds = []
    for _ in range(120):
        variant = lineages.draw()
        lineages.learn(variant, frozenset(["QDQSelectorActionTransformer"]), is_news=False)
        kinds.append((variant.is_base, *(each.partition(":")[0] for each in variant.mutations)))
    assert {(True, "opset"), (True, "retype"), (True, "retype", "opset")} <= {*kinds[:40]}
    assert any(not is_base and "opset" in rest[1:] for is_base, *rest in kinds)


def test_near_miss_shows_a_small_fault_that_its_pattern_does_not(plant, tmp_path):
    with open_run(Settings(tmp_path, runtime=str(plant(FORGETS_A_CHECK)))) as run:
        assert check_near_misses(run, ["gemm_transposed_b"], 0) == []
        group, *_ = check_near_misses(run, ["gemm_transposed_b"], 120)
    assert (group.finding.symptom, group.finding.operators) == ("wrong-value", ("Gemm",))
    assert "alpha = -" in group.filed.story
    assert group.filed.row.script_fails


def test_gate_takes_the_same_mutants_whatever_the_seed_and_the_other_patterns(tmp_path):
    def cases(seed, names):
        taken = []
        with open_run(Settings(tmp_path, seed=seed)) as run:
            run.check_all = lambda batch, screened: taken.extend(batch) or []
            check_near_misses(run, names, 10)
        return taken

    alone = cases(1, ["matmul_add"])
    assert len(set(alone)) == 11
    assert cases(2, ["conv_clip", "matmul_add"])[11:] == alone


def test_stored_mutant_builds_the_model_and_inputs_that_it_did():
    case = read_case(suite_root() / "tests/harness/formats/mutant-case.json")
    source = source_of(case, OPSET)
    weights = map(onnx.numpy_helper.to_array, source.model.graph.initializer)
    values = [each.tolist() for each in (*weights, *source.feeds((2,)).values())]
    nodes = [(node.op_type, *node.input) for node in source.model.graph.node]
    assert hashlib.sha256(repr((nodes, values)).encode()).hexdigest()[:16] == "fcb722badb08f54b"


@pytest.mark.parametrize(
    ("word", "taken", "left"),
    [
        ("gemmtransposefusion", "gemm_transposed_a", "conv_clip"),
        ("LayerNormFusion", "layer_norm", "matmul_add"),
        ("Clip", "conv_clip", "matmul_add"),
        ("session.x64quantprecision", "integer_matmul_precise", "layer_norm"),
        ("FusedGemm", "gemm_leaky_relu", "matmul_add"),
    ],
)
def test_focus_chooses_the_patterns_that_reach_its_word(word, taken, left):
    focus = focus_of([word], lambda: {"gemm_leaky_relu": {"FusedGemm"}})
    assert taken in focus.patterns
    assert left not in focus.patterns


def test_focus_on_an_area_takes_all_patterns_or_none():
    assert focus_of(["optimizer"], dict).patterns == tuple(patterns())
    assert focus_of(["storage"], dict).patterns == ()


def test_unknown_focus_is_refused_with_near_words():
    with pytest.raises(InputError, match=r"'GemmTranspose'\. Did you mean .*GemmTransposeFusion"):
        focus_of(["GemmTranspose"], dict)


@pytest.mark.parametrize(
    ("pattern", "mutation", "fact"),
    [
        ("qdq_gemm", "value: bias_scale one", "bias-has-own-scale"),
        ("qdq_gemm", "per-axis: real DequantizeLinear", "per-axis-activation"),
        ("qdq_conv", "per-axis: real_w DequantizeLinear 1", "scales-off-channel"),
        ("div_mul", "broadcast: one of inverse higher", "Div:widens"),
        ("attention_packed_image", "value: flat reversed", "Reshape:rebatches"),
    ],
)
def test_fact_tells_a_near_miss_from_its_pattern(pattern, mutation, fact):
    variant = next(each for each in singles(pattern) if each.mutations[0].startswith(mutation))
    assert fact in set(node_facts(build_mutant(Mutant(variant.text), 0).model))
    assert fact not in set(node_facts(patterns()[pattern].model(0)))


def test_faults_where_two_rewrites_meet_are_one_only_if_both_rewrites_are_the_same(tmp_path):
    def behind(no_op, dtype="float"):
        return Case(Mutant(DIV_MUL_BEHIND.replace("NO_OP", no_op).replace("float", dtype)))

    cases = behind("Identity"), behind("Identity", "double"), behind("Dropout")
    with open_run(Settings(tmp_path, ledger="off")) as run:
        findings = [run.triage.outcome(case).finding for case in cases]
        if not all(findings):
            pytest.skip("this runtime's DivMulFusion keeps its edges")
        first, second, third = (
            run.investigator.investigate(case, finding, "pinned")
            for case, finding in zip(cases, findings, strict=True)
        )
    assert second is first
    assert first.finding.passes == ("DivMulFusion", "EliminateIdentity")
    assert third.finding.passes == ("DivMulFusion", "EliminateDropout")
