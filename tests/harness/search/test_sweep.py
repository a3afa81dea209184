"""The cost sweep finds a planted cost once, and treats it as a finding like any other."""

import subprocess
import sys
from dataclasses import replace

import pytest

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.operators.forms import every_form
from ort_roundtrip.generate.workloads.graphs import step_workloads
from ort_roundtrip.generate.workloads.kernels import kernel_workloads
from ort_roundtrip.generate.workloads.workload import Workload, case_of
from ort_roundtrip.measure.timer import Contest, Measurement, Terms
from ort_roundtrip.runtime.catalog import operators_in
from ort_roundtrip.search.costs.bench import open_bench
from ort_roundtrip.search.costs.grouping import blame_all, grouped
from ort_roundtrip.search.costs.screen import Reading, Screening, screen_costs
from ort_roundtrip.search.costs.sweep import sweep
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.ledger import ANY, open_ledger
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.case import Options

SLOW_DOUBLE_SIGN = """
def on_run(session, outputs):
    if b"Sign" in session._onnx_bytes and outputs[0].dtype == "float64":
        time.sleep(0.004)
"""
COPIES_DATA_FILES = """
def on_load(session):
    if session.has_data_file:
        session.copy = np.ones(20 << 20, "uint8")
"""
LOSES_A_FUSION = """
original = ort.InferenceSession.__init__
def without(self, *arguments, **keywords):
    original(self, *arguments, **keywords | {"disabled_optimizers": ["GemmActivationFusion"]})
ort.InferenceSession.__init__ = without
"""
ENTRY = """
format = 2
[[cost]]
id = "slow-sign"
title = "Sign is slow"
releases = ">=99"
blames = "Sign"
growth = { run = 2.0 }
"""


def workload(op="Sign", kind="double", threads=1):
    text = f'<ir_version: 8, opset_import: ["": 17]>\ng ({kind}[8, 64] a) => (y)\n{{ y = {op}(a) }}'
    case = case_of(text, f"{op}({kind})", Options(threads=threads))
    return Workload(case, family="kernel", subjects=(op,))


def swept(out, workloads, runtime, baseline=sys.executable, **settings):
    given = Settings(runtime=str(runtime), baseline=baseline, out=out, **settings)
    with open_run(given) as run:
        stories = [filed.story for filed in sweep(run, workloads)[1]]
        run.publish()
    return run.report, stories


@pytest.fixture(scope="module")
def slow_python(plant):
    # No release has this number, so no entry covers the baseline too.
    return plant(f"ort.__version__ = '99.0.0'\n{SLOW_DOUBLE_SIGN}")


@pytest.fixture(scope="module")
def found(slow_python, tmp_path_factory):
    out = tmp_path_factory.mktemp("swept")
    workloads = [workload(threads=2), workload(), workload(kind="float"), workload("Abs")]
    report, stories = swept(out, workloads, slow_python)
    return report, stories, out / report.findings[0].bundle


def test_slow_kernel_is_one_finding_with_its_type(found):
    report, (story,), _ = found
    (row,) = report.findings
    assert (row.symptom, row.operators, row.count) == ("slower", ["Sign"], 2)
    assert row.regression
    assert "only with double" in story
    assert "threads" not in row.case
    assert (report.cases["passed"], report.cases["failed"]) == (2, 2)
    assert [(t.metric, t.verdict) for t in report.timings] == [("run", "slower")]


def test_page_plots_the_ratio_with_its_interval(found):
    page = (found[2].parents[1] / "report.html").read_text(encoding="utf-8")
    assert 'class="interval"' in page.partition('id="costs"')[2]
    assert 'id="timings"' not in page


def test_script_fails_only_on_the_slow_runtime(found, slow_python):
    assert found[0].findings[0].script_fails
    reversed_roles = [sys.executable, found[2] / "reproduce.py", slow_python]
    assert subprocess.run(reversed_roles, capture_output=True).returncode == 0


def test_replay_passes_on_a_sound_runtime_and_needs_a_baseline(found, command, tmp_path):
    replay = ("replay", found[2], f"--ort-out={tmp_path}")
    assert "passed on" in command(*replay, f"--ort-baseline={sys.executable}")
    assert "--ort-baseline" in command(*replay, code=2)


def test_added_entry_makes_it_known(found, slow_python, command, tmp_path):
    ledger = f"--ort-ledger={tmp_path / 'ours.toml'}"
    assert '"type=double"' in command("ledger", "add", found[2], ledger)
    assert "already" in command("ledger", "add", found[2], ledger, code=2)
    runtimes = (f"--ort={slow_python}", f"--ort-baseline={sys.executable}")
    replayed = command("replay", found[2], ledger, *runtimes, f"--ort-out={tmp_path}", code=1)
    assert "reproduced" in replayed
    assert "known bug sign-run" in replayed


@pytest.mark.slow
def test_known_slowdown_that_got_worse_is_new(slow_python, tmp_path):
    (ledger := tmp_path / "ours.toml").write_text(ENTRY)
    report, (story,) = swept(tmp_path, [workload()], slow_python, ledger=str(ledger))
    assert report.findings[0].known is None
    assert "worse than the ledger's slow-sign" in story


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("run = 2.0", "speed = 2.0", "speed"),
        ("run = 2.0", "run = 0.5", "ratio over 1"),
        ('blames = "Sign"', 'blames = "Sign"\nfacts = "tpye=double"', "tpye"),
    ],
)
def test_mistake_in_an_entry_is_named(tmp_path, old, new, cause):
    (ledger := tmp_path / "ours.toml").write_text(ENTRY.replace(old, new))
    with pytest.raises(InputError, match=cause):
        open_ledger(str(ledger))


@pytest.mark.skipif(sys.platform != "linux", reason="the script reads memory as Linux gives it")
def test_step_that_adds_memory_needs_no_baseline(plant, tmp_path):
    workloads = [next(step_workloads())]
    report, _ = swept(tmp_path, workloads, plant(COPIES_DATA_FILES), None, ledger="off")
    (row,) = report.findings
    assert (row.symptom, row.regression, row.script_fails) == ("larger", False, True)
    assert ("step", "load-memory", "larger") in {
        (each.against, each.metric, each.verdict) for each in report.costs
    }


def test_lost_fusion_is_shrunk_and_named(plant, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[2, 8] a) => (float[2, 8] y) <float[8, 8] w>
        { b = Abs(a) c = Gemm(b, w) d = Relu(c) y = Neg(d) }"""
    workloads = [Workload(case_of(text, "a layer"), ("nodes",))]
    report, (story,) = swept(tmp_path, workloads, plant(LOSES_A_FUSION))
    assert "No longer fires: GemmActivationFusion." in story
    assert report.findings[0].script_fails
    assert {"Gemm", "Relu"} <= set(report.findings[0].operators) < {"Abs", "Gemm", "Relu", "Neg"}


@pytest.mark.slow
def test_tables_give_a_model_that_runs_for_most_kernels(tmp_path):
    with open_run(Settings(out=tmp_path)) as run, open_bench(run.runtimes) as bench:
        operators = operators_in(run.runtimes.each)
        first = {each.subjects: each for each in reversed(list(kernel_workloads(operators)))}
        workloads = [replace(each, metrics=("run-memory",)) for each in first.values()]
        measured = screen_costs(bench, workloads, 1.5).measured
    assert len(operators.kernels & {op for each in measured for op in each.subjects}) >= 280


def test_line_gives_a_form_for_each_operator_and_choice():
    forms = list(every_form('Softmax ms.Gelu <axis=0|1, mode="a"> (X, w[4])'))
    assert [(form.calls[0].op, form.calls[0].attributes) for form in forms] == [
        ("Softmax", 'axis=0, mode="a"'),
        ("com.microsoft.Gelu", 'axis=0, mode="a"'),
        ("Softmax", 'axis=1, mode="a"'),
        ("com.microsoft.Gelu", 'axis=1, mode="a"'),
    ]


def test_what_most_operators_show_is_one_cause_that_hides_no_worse_one():
    ratios = {"Abs": 2, "Neg": 2, "Exp": 2, "Log": 2, "Sin": 2, "Cos": 40}
    suspects = [Reading(workload(op), "load", 1, ratio) for op, ratio in ratios.items()]
    screening = Screening([each.workload for each in suspects], suspects, suspects)
    groups = grouped(blame_all(None, screening))
    assert {(group[0].blame, len(group)) for group in groups} == {(ANY, 5), ("Cos", 1)}


@pytest.mark.parametrize(("comparisons", "verdict"), [(1, "slower"), (10_000, "inconclusive")])
def test_more_suspects_need_more_evidence(comparisons, verdict):
    terms, contest = Terms(0.05, comparisons, is_sweep=True), Contest(None, None, "runtime")
    assert Measurement(contest, terms, {"run": [(1.0, 2.0)] * 15}).verdict("run") == verdict


def test_workload_that_only_the_baseline_runs_is_a_finding(plant, tmp_path):
    python = plant("def on_run(session, outputs): assert b'Sign' not in session._onnx_bytes")
    report, (story,) = swept(tmp_path, [workload(), workload("Abs")], python)
    assert [(row.symptom, row.operators) for row in report.findings] == [("error", ["Sign"])]
    assert "regression" in story
