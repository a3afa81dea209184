"""What `roundtrip()` takes, and what may not sway its verdict."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from ort_roundtrip import Externalize, Recipe
from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin import examples
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.runtime import environments
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run

REFUSES_SUB = """
    def on_load(session):
        if session.has_data_file and session.model.graph.node[0].op_type == "Sub":
            raise RuntimeError(f"planted in {session.model.graph.name!r}")
"""
ALL_OUTSIDE = Externalize(threshold=0)


def model_with(operator):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        f"g (float[n, 2] x) => (float[n, 2] y) {{y = {operator}(x, w)}}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    return model


@pytest.fixture(scope="module")
def run(plant, tmp_path_factory):
    with open_run(Settings(tmp_path_factory.mktemp("out"), str(plant(REFUSES_SUB)))) as run:
        yield run


@pytest.fixture
def verdict(run, tmp_path_factory):
    roundtrip = Roundtrip(run, tmp_path_factory.mktemp("models"))
    return lambda model, layout=ALL_OUTSIDE: (
        roundtrip(model).externalize(layout).assert_matches_baseline().status
    )


def test_model_proto_is_tested_as_it_is_at_each_call_and_left_alone(verdict):
    model = model_with("Add")
    assert verdict(model) == "passed"
    assert model == model_with("Add")
    model.graph.node[0].op_type = "Sub"
    with pytest.raises(RoundtripFailed, match="planted"):
        verdict(model)


def test_model_proto_that_lacks_its_data_is_refused(verdict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_with("Add")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    with pytest.raises(InputError, match=r"'w' as external data in 'w\.bin'.*the model's path"):
        verdict(model)
    onnx.load_external_data_for_model(model, ".")
    assert verdict(model) == "passed"


def test_other_object_is_refused(verdict):
    with pytest.raises(InputError, match="not GraphProto"):
        verdict(model_with("Add").graph)


def test_file_that_was_mended_passes(verdict, tmp_path):
    onnx.save(model_with("Sub"), path := tmp_path / "m.onnx")
    with pytest.raises(RoundtripFailed):
        verdict(path)
    onnx.save(model_with("Add"), path)
    assert verdict(path) == "passed"


def test_file_that_changed_and_still_fails_gets_its_own_message(verdict, tmp_path):
    model = model_with("Sub")
    for model.graph.name in ("first", "second"):
        onnx.save(model, tmp_path / "m.onnx")
        with pytest.raises(RoundtripFailed, match=f"planted in '{model.graph.name}'"):
            verdict(tmp_path / "m.onnx")


def test_file_that_changed_is_timed_afresh(run, tmp_path, monkeypatch):
    stopwatch, raced = import_module("ort_roundtrip.plugin.stopwatch"), []

    def race(record, *_):
        raced.append(record.source.model.graph.node[0].op_type)
        return MagicMock()

    monkeypatch.setattr(stopwatch, "measure", race)
    monkeypatch.setattr(stopwatch, "is_a_late_fold", lambda *_: False)
    monkeypatch.setattr(run, "check_cost", lambda *_: None)
    monkeypatch.setattr(stopwatch, "asks_for_benchmarks", lambda _: False)
    request = MagicMock(node=SimpleNamespace(name="test"))
    watch = stopwatch.Stopwatch(request, SimpleNamespace(run=run, races={}))
    for operator in ("Add", "Mul"):
        onnx.save(model_with(operator), tmp_path / "m.onnx")
        route = Roundtrip(run, tmp_path)(tmp_path / "m.onnx").externalize()
        watch.assert_no_slower(route, "load")
        watch.assert_no_slower(route, "run")
    assert raced == ["Add", "Mul"]


def test_examples_that_share_a_path_each_get_their_own_verdict(verdict, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_SHRINK_SECONDS", 600)
    tried = []

    @settings(database=None, derandomize=True, deadline=None, backend="hypothesis")
    @given(st.integers(0, 100))
    def keeps_its_answers(number):
        tried.append(number)
        onnx.save(model_with("Sub" if number >= 1 else "Add"), tmp_path / "m.onnx")
        verdict(tmp_path / "m.onnx")

    with pytest.raises(RoundtripFailed):
        keeps_its_answers()
    assert tried[-1] == 1


def test_hypothesis_runs_no_case_once_its_time_to_shrink_is_up(verdict, monkeypatch):
    monkeypatch.setattr(examples, "_SHRINK_SECONDS", 0)
    failed = set()

    @settings(database=None, derandomize=True, deadline=None, backend="hypothesis")
    @given(st.integers(0, 10**6))
    def keeps_its_answers(number):
        try:
            verdict(model_with("Sub" if number >= 1000 else "Add"))
        except RoundtripFailed:
            failed.add(number)
            raise

    with pytest.raises(RoundtripFailed):
        keeps_its_answers()
    assert len(failed) == 1


def test_state_machine_that_asserts_in_its_teardown_fails_with_its_finding(verdict, monkeypatch):
    monkeypatch.setattr(examples, "_SHRINK_SECONDS", 0)

    steady = settings(database=None, derandomize=True)

    class Machine(RuleBasedStateMachine):
        total = 0

        @rule(numbers=st.lists(st.integers(0, 9)))
        def add(self, numbers):
            self.total += sum(numbers)

        def teardown(self):
            verdict(model_with("Sub" if self.total > 20 else "Add"))

    with pytest.raises(RoundtripFailed):
        run_state_machine_as_test(Machine, settings=settings(steady, stateful_step_count=4))


def test_test_that_catches_its_findings_has_each_example_checked_in_full(verdict, run):
    @settings(database=None, deadline=None, backend="hypothesis")
    @given(st.integers(0, 1))
    def expects_a_finding(threshold):
        with pytest.raises(RoundtripFailed):
            verdict(model_with("Sub"), Externalize(threshold=threshold))

    before = run.report.cases["failed"]
    expects_a_finding()
    assert run.report.cases["failed"] == before + 2


@pytest.mark.parametrize("writer", ["ours", "onnx"])
def test_data_file_in_the_working_folder_is_neither_met_nor_touched(
    verdict, tmp_path, monkeypatch, writer
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.data").write_text("the user's")
    assert verdict(Recipe(), Externalize(writer)) == "passed"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the user's"]


@pytest.mark.parametrize("spec", ["1.23.2", "onnxruntime==1.23.2"])
def test_file_named_like_a_release_is_not_taken_for_it(tmp_path, monkeypatch, spec):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(environments, "_environment", lambda name, pins, **_: pins[0])
    (tmp_path / spec).write_text("a log")
    assert environments.interpreter_for(spec) == "onnxruntime==1.23.2"


def test_module_in_the_working_folder_does_not_pass_for_a_library(shell):
    (shell.folder / "onnx.py").write_text("raise SystemExit('the wrong onnx')")
    ran = shell.run(sys.executable, "-m", "ort_roundtrip", "audit", "--help")
    assert ran.code == 0, ran.output
