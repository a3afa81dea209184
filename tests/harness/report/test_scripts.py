"""A finding is ready to file: a short script, ORT's issue form, and test data."""

import re
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from ort_roundtrip import Case, Externalize, ModelFile, Recipe, Reload
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Failure, Runtimes
from ort_roundtrip.report.script import folder_script, script_shows
from ort_roundtrip.report.script_checks import bytes_of
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.storage.audit import Problem
from ort_roundtrip.triage.run import open_run

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
MASKED = """g (float[4] x) => (float[4] y) <float[4] mask = {-1e9, 0, 0, 0}>
    { t = Sigmoid(x) y = Add(t, mask) }"""
WHEN_OPTIMIZED = """
def on_run(session, outputs):
    if int(session.get_session_options().graph_optimization_level):
        outputs[0] = outputs[0] * np.float32({})
"""


def saved(text, folder):
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "m.onnx")
    return Case(ModelFile(str(folder / "m.onnx")))


def bundle_of(case, python, out, **settings):
    with open_run(Settings(out, runtime=str(python), **settings)) as run:
        row = run.check(case).group.filed.row
    assert row.script_fails
    return out / row.bundle


def alone(bundle, shell):
    return shutil.copy(bundle / "reproduce.py", shell.folder / "alone.py")


def tensors(bundle, role):
    paths = sorted(bundle.glob(f"files/source/test_data_set_0/{role}_*.pb"))
    return {t.name: numpy_helper.to_array(t) for t in map(onnx.load_tensor, paths)}


@pytest.fixture(scope="module")
def faulty(plant):
    return plant(WHEN_OPTIMIZED.format(1.5))


@pytest.fixture(scope="module")
def bundle(faulty, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    return bundle_of(saved(MASKED, folder), faulty, folder / "out", baseline=sys.executable)


def test_script_of_a_small_model_is_short_and_runs_alone(bundle, faulty, shell):
    script = alone(bundle, shell)
    lines = script.read_text().splitlines()
    assert len(lines) <= 40
    assert [line for line in lines if "assert" in line] == lines[-1:]
    assert "Mismatched elements" in shell.run(faulty, script).output
    assert shell.run(sys.executable, script).code == 0


def test_error_in_a_mask_excuses_no_other_element(bundle, plant, shell):
    half_fixed = plant(WHEN_OPTIMIZED.format([1, 1, 1.002, 1]))
    assert "Mismatched elements: 1 / 4" in shell.run(half_fixed, bundle / "reproduce.py").output


def test_script_writes_the_data_file_itself(plant, off_by_one, shell):
    python = plant(off_by_one)
    case = Case(Recipe(), (Externalize(), Reload()))
    script = alone(bundle_of(case, python, shell.folder / "out"), shell)
    assert len(script.read_text().splitlines()) <= 40
    assert [shell.run(each, script).code for each in (python, sys.executable)] == [1, 0]


def test_script_has_smaller_weights_if_only_the_baseline_gives_the_right_values(plant, shell):
    python = plant("def on_run(session, outputs): outputs[0] = outputs[0] + np.float32(1)")
    bundle = bundle_of(Case(Recipe()), python, shell.folder / "out", baseline=sys.executable)
    script = alone(bundle, shell)
    assert "Mismatched elements" in shell.run(python, script).output
    assert shell.run(sys.executable, script).code == 0


def test_fault_that_needs_many_exact_values_gets_a_script_that_needs_its_folder(plant, shell):
    weights = ", ".join(map(str, range(300)))
    case = saved(f"g (float[300] x) => (float[300] y) <float[300] w = {{{weights}}}>"
                 "{ y = Max(x, w) }", shell.folder)  # fmt: skip
    python = plant(WHEN_OPTIMIZED.format("1 + (outputs[0][-1] == 299)"))
    bundle = bundle_of(case, python, shell.folder / "out")
    assert "needs its folder" in shell.run(python, alone(bundle, shell)).last_line
    assert shell.run(sys.executable, bundle / "reproduce.py").code == 0
    assert "attached folder" in (bundle / "report.md").read_text()


def test_draft_has_the_sections_of_the_issue_form_and_the_graph_once(bundle):
    draft = (bundle / "report.md").read_text()
    sections = dict(re.findall(r"^### (.*)\n\n(.*)", draft, re.M))
    assert list(sections)[:3] == ["Describe the issue", "To reproduce", "Platform"]
    assert sections["ONNX Runtime Installation"] == "Released Package"
    assert re.search(r"\d, commit [0-9a-f]+$", sections["ONNX Runtime Version or Commit ID"])
    assert draft.count("Sigmoid (") == 1
    assert re.search(r"the baseline, onnxruntime \S+ \(another installation\)", draft)


def test_local_build_is_named_by_its_content(plant):
    with open_runtime(str(plant("ort.__version__ += '.dev1'"))) as runtime:
        assert re.search(r"dev1 \(local build (?!0{8})[0-9a-f]{8}\)", str(runtime))


def test_data_set_has_the_inputs_and_the_right_outputs(bundle):
    model = onnx.load(bundle / "files/source/model.onnx")
    (right,) = ReferenceEvaluator(model).run(None, tensors(bundle, "input"))
    np.testing.assert_allclose(tensors(bundle, "output")["y"], right, 1e-5)


def test_data_set_takes_the_outputs_of_the_baseline_if_the_build_gives_none(plant, tmp_path):
    case = saved("g (float[3] x) => (bfloat16[3] y) { y = Cast<to = 16>(x) }", tmp_path)
    python = plant("def on_load(session): raise RuntimeError('no way')")
    bundle = bundle_of(case, python, tmp_path / "out", baseline=sys.executable)
    y = tensors(bundle, "output")["y"]
    assert y.dtype.name == "bfloat16"
    np.testing.assert_array_equal(y, tensors(bundle, "input")["x"].astype(y.dtype))


@contextmanager
def externalized(folder):
    """A sound record, and a folder with its files for a script."""
    with (
        open_runtime(None) as runtime,
        run_case(Case(Recipe(), (Externalize(),)), Runtimes(runtime, runtime)) as record,
    ):
        shutil.copytree(record.root, folder / "files")
        yield record


def with_keys(**changes):
    def damage(path):
        model = onnx.load(path, load_external_data=False)
        keys = model.graph.initializer[0].external_data
        wanted = {entry.key: entry.value for entry in keys} | changes
        del keys[:]
        for key, value in wanted.items():
            keys.add(key=key, value=value)
        path.write_bytes(model.SerializeToString())

    return damage


def with_data(change):
    def damage(path):
        (data,) = (each for each in path.parent.iterdir() if each != path)
        data.write_bytes(change(data.read_bytes()))

    return damage


DAMAGE = {
    "length": with_keys(length="8"),
    "unaligned": with_keys(offset="8"),
    "outside": with_keys(location="../w"),
    "missing": with_keys(location="gone"),
    "inline": lambda path: onnx.save(onnx.load(path), path),
    "changed": with_data(lambda data: data[::-1]),
    "unreferenced": with_data(lambda data: data + b"more"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", DAMAGE)
def test_script_sees_each_kind_of_damage_and_passes_sound_files(kind, tmp_path):
    with externalized(tmp_path) as record:
        problem = Problem(kind, "", record.stage.model.graph.initializer[0].name)
        failed = record.with_failures(Failure("bad-layout", "", problem=problem))
        script = tmp_path / "reproduce.py"
        script.write_text(folder_script(failed) + "open(__file__ + '.passed', 'w')\n")
        assert not script_shows(tmp_path, failed)
        assert script.with_suffix(".py.passed").exists()
        DAMAGE[kind](tmp_path / "files/1-externalize/model.onnx")
        assert script_shows(tmp_path, failed)


def test_script_sees_strings_that_were_saved_as_raw_data(tmp_path):
    model, path = onnx.ModelProto(), str(tmp_path / "m.onnx")
    model.graph.initializer.append(numpy_helper.from_array(np.array(["a", "b"], object), "w"))
    onnx.save(model, path)
    (old,) = bytes_of(path, "w")
    model.graph.initializer[0].ClearField("string_data")
    model.graph.initializer[0].raw_data = b"ab"
    onnx.save(model, path)
    (new,) = bytes_of(path, "w")
    assert not old.startswith(new)


def test_script_that_ends_in_another_error_has_not_shown_the_fault(tmp_path):
    with externalized(tmp_path) as record:
        failed = record.with_failures(Failure("error", "Fail: the node 'a' has no kernel"))
        for words, shows in (("the node 'b' has no kernel", True), ("no such file", False)):
            (tmp_path / "reproduce.py").write_text(f"raise RuntimeError({f'Fail: {words}'!r})")
            assert script_shows(tmp_path, failed) is shows
