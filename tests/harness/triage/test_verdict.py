"""Red means worse than the baseline. With no baseline, what is valid by construction must work."""

import sys
from dataclasses import replace

import onnx
import pytest

from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant
from ort_roundtrip.values.steps import FixShapes, Reload

# `edit(model, is_optimized)` changes a model that comes as bytes or as a file of its own.
EDITING = """
original = ort.InferenceSession.__init__
def editing(self, given, options=None, *arguments, **keywords):
    content = given if isinstance(given, bytes) else open(given, "rb").read()
    if {word!r} in content and b"location" not in content and content[4:8] != b"ORTM":
        model = onnx.load_from_string(content)
        edit(model, bool(options and int(options.graph_optimization_level)), keywords)
        given = model.SerializeToString()
    original(self, given, options, *arguments, **keywords)
ort.InferenceSession.__init__ = editing
def edit(model, is_optimized, keywords):
    for node in (node for node in model.graph.node if node.op_type == {word!r}.decode()):
        values = {{each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}}
        {change}
"""


def fault(operator, change):
    return EDITING.format(word=operator.encode(), change=change)


DROPS_BIAS = fault(
    "LayerNormalization", "if is_optimized and values.get('axis') == 2: del node.input[2:]"
)
RAISES_UNOPTIMIZED = fault("Gemm", "assert is_optimized or values.get('alpha') != -0.5")
LACKS_SOFTMAX = fault(
    "Softmax",
    "raise RuntimeError('NOT_IMPLEMENTED : Could not find an implementation for Softmax(13)')",
)
REFUSES_POOL = fault("AveragePool", "raise RuntimeError('Invalid pads')")
IGNORES_BETA = fault(
    "Gemm", "[setattr(each, 'f', 1) for each in node.attribute if each.name == 'beta']"
)
NEVER_FUSES = fault("Softmax", "keywords['disabled_optimizers'] = ['AttentionFusion']")
BASELINE = f"--ort-baseline={sys.executable}"
HEAD = '<ir_version: 8, opset_import: ["": 17]>'


def case_of(node):
    return Case(Mutant(f"{HEAD} g (float[4] x) => (float[4] y) {{ y = {node} }}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planted", "family", "options", "symptom"),
    [
        (DROPS_BIAS, "skip", [BASELINE], "wrong-value"),
        (RAISES_UNOPTIMIZED, "gemm", [BASELINE], "error"),
        (LACKS_SOFTMAX, "attention", [], "error"),
        (REFUSES_POOL, "blocked", [], "error"),
        (IGNORES_BETA, "gemm", [], "wrong-value"),
        (NEVER_FUSES, "attention", [], "larger"),
    ],
    ids=[
        "drops-bias",
        "raises-unoptimized",
        "lacks-softmax",
        "refuses-pool",
        "ignores-beta",
        "never-fuses",
    ],
)
def test_planted_fault_turns_the_gate_red(shell, plant, planted, family, options, symptom):
    chosen = f"near_misses and {family}] or known_bug and attention"
    ran = shell.command("run", "-k", chosen, f"--ort={plant(planted)}", *options)
    failing = [row for row in ran.report["findings"] if row["fails"]]
    assert (ran.code, symptom in {row["symptom"] for row in failing}) == (1, True), ran.output
    assert all(row["regression"] == bool(options) for row in failing)
    assert not ran.report["fixed_here"]


# Each side has faults of its own, by the graph's one operator.
SHARED = """
def on_run(session, outputs):
    operator = session.model.graph.node[0].op_type
    if operator in RAISES:
        raise RuntimeError("planted in " + operator)
    if operator in WRONG:
        outputs[0] = outputs[0] + np.float32(WRONG[operator])
    if operator == "Tanh" and FLAKY:
        FLAKY.pop()
        raise RuntimeError("only now and then")
"""
OF_BUILD = "RAISES, WRONG, FLAKY = ['Abs', 'Neg'], dict(Relu=1, Sign=1, Gelu=1), [1]"
OF_BASELINE = "RAISES, WRONG, FLAKY = ['Neg', 'Floor'], dict(Ceil=1, Sign=2), []"


@pytest.fixture(scope="module")
def run(plant, tmp_path_factory):
    runtime, baseline = (str(plant(each + SHARED)) for each in (OF_BUILD, OF_BASELINE))
    with open_run(Settings(tmp_path_factory.mktemp("out"), runtime, baseline, ledger="off")) as run:
        yield run


@pytest.mark.parametrize(
    ("operator", "status", "is_regression", "is_fixed"),
    [
        ("Sin", "passed", False, False),
        ("Abs", "failed", True, False),
        ("Relu", "failed", True, False),
        ("Floor", "passed", False, True),
        ("Ceil", "passed", False, True),
        ("Sign", "old", False, False),
        ("Neg", "unsupported", False, False),
        ("Tanh", "unsupported", False, False),
    ],
)
def test_verdict_is_that_of_the_table(run, operator, status, is_regression, is_fixed):
    outcome = run.triage.outcome(case_of(f"{operator}(x)"))
    assert outcome.status == status
    assert bool(outcome.finding and outcome.finding.regression) == is_regression
    assert bool(outcome.baseline_finding) == is_fixed


def test_old_fault_is_listed_and_not_shrunk_unless_asked_for(run):
    case = case_of("Neg(x)")
    valid = replace(case, model=replace(case.model, is_valid=True))
    assert run.check(valid) == (run.triage.outcome(valid), None)
    (row,) = (row for row in run.report.findings if "Neg" in row.message)
    assert (row.old, row.fails, row.bundle, run.report.cases["old"]) == (True, False, None, 1)
    asking = Run(replace(run.settings, shrinks_old=True), run.runtimes, run.ledger)
    assert asking.check(valid).group is None
    assert [(row.old, row.fails, bool(row.bundle)) for row in asking.report.findings] == [
        (True, False, True)
    ]


def test_regression_does_not_slide_into_an_old_fault(run):
    text = f"{HEAD} g (float[4] x) => (float[4] y) {{ a = Abs(x) y = Neg(a) }}"
    row = run.check(Case(Mutant(text, is_valid=True))).group.filed.row
    assert (row.operators, row.regression) == (["Abs"], True)


def test_spent_budget_leaves_a_failure_unshrunk_with_its_bundle(run):
    spent = Run(run.settings, run.runtimes, run.ledger)
    spent.investigator.seconds_left = 0
    text = f"{HEAD} g (float[4] x) => (float[4] y) {{ a = Abs(x) y = Sin(a) }}"
    row = spent.check(Case(Mutant(text))).group.filed.row
    assert (row.operators, row.shrunk, row.count, bool(row.bundle)) == (
        ["Abs", "Sin"],
        False,
        1,
        True,
    )


def test_spent_budget_fails_a_broken_model_again_without_running_it(run):
    spent = Run(run.settings, run.runtimes, run.ledger)
    spent.investigator.seconds_left = 0
    first = spent.check(case_of("Abs(x)"))
    run.triage.stop_workers()
    again = spent.check(replace(case_of("Abs(x)"), steps=(FixShapes(), Reload())))
    assert not run.runtimes.runtime.worker.is_running
    assert (again.group, first.group.filed.row.count) == (first.group, 2)
    assert spent.check(case_of("Sin(x)")).outcome.status == "passed"


def test_users_own_model_fails_whatever_the_baseline_does(run, tmp_path):
    onnx.save(onnx.parser.parse_model(case_of("Sign(x)").model.text), tmp_path / "m.onnx")
    finding = run.triage.outcome(Case(ModelFile(str(tmp_path / "m.onnx")))).finding
    assert (finding.fails, finding.old, finding.regression) == (True, False, False)


def test_inner_nan_excuses_no_crash(plant, tmp_path):
    crash = """def on_run(session, outputs):
    if int(session.get_session_options().graph_optimization_level): os.abort()"""
    text = f"{HEAD} g (float[4] x) => (float[4] y) {{ a = Log(x) y = Neg(a) }}"
    with open_run(Settings(tmp_path, str(plant(crash)))) as run:
        assert run.triage.outcome(Case(Mutant(text))).finding.symptom == "crash"


def test_runtime_that_is_newer_than_the_ledger_is_told_so(plant, tmp_path):
    with open_run(Settings(tmp_path, str(plant("ort.__version__ = '9.0.0'")))) as run:
        assert "newer than the ledger" in run.report.warnings[0]
