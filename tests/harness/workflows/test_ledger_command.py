"""`ledger add` makes a finding known, and after `ledger retire` its return is seen."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.version import Version

from ort_roundtrip import Block, Case, Externalize, ModelFile, Recipe, Reload
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.ledger import read_ledger, read_pinned
from ort_roundtrip.triage.releases import releases_around
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.files import write_case

STEPS = (Externalize(threshold=0), Reload())
OLD_LEDGER = suite_root() / "tests" / "harness" / "formats" / "ledger.toml"
QUICK = ("--timing-seconds=0", "--skip=costs,externalize,save", "--ort-out=out")
UNRELEASED = "ort.__version__ = '1.99.0.dev2'"
ON_LARGE_VALUES = f"""
{UNRELEASED}
def on_run(session, outputs):
    if always or int(session.get_session_options().graph_optimization_level):
        outputs[0] = np.minimum(outputs[0], 100)
"""
SLOW_AND_WRONG = """
def on_run(session, outputs):
    if session.has_data_file:
        time.sleep(2)
        outputs[0] = outputs[0] + 1
"""
COST = """format = 2
[[cost]]
id = "dear"
title = "A data file adds nodes"
releases = ">=1.17.0"
against = "step"
blames = "MatMul"
growth = { load-memory = 2.0 }
"""


@pytest.fixture(scope="module")
def faulty(plant, off_by_one):
    """Its number is no release's, so no release is installed to compare with."""
    return plant(f"ort.__version__ = '1.99.0.dev1'\n{off_by_one}")


def status_of(case, python, ledger):
    with open_run(Settings(ledger.parent / "out", str(python), ledger=str(ledger))) as run:
        return run.triage.outcome(case).status


def bundle_of(model, python, out):
    with open_run(Settings(out, runtime=str(python))) as run:
        return out / run.check(Case(model, STEPS)).group.filed.row.bundle


def test_added_bug_is_known_until_it_is_retired(faulty, plant, command, tmp_path):
    ledger, other = tmp_path / "bugs.toml", Case(Recipe((Block("gemm"),)), STEPS)
    ledger.write_text(OLD_LEDGER.read_text(encoding="utf-8"))
    bundle = bundle_of(Recipe(), faulty, tmp_path)
    command("ledger", "add", bundle, f"--ort-ledger={ledger}")
    assert "# Made-up entries" in ledger.read_text()
    _, entry, _ = read_ledger(ledger)
    assert (entry.cure, entry.release_range) == (("inline-weights",), "==1.99.0")
    assert status_of(read_pinned(entry.pinned_case), faulty, ledger) == "known"
    assert status_of(other, faulty, ledger) == "known"
    assert "already" in command("ledger", "add", bundle, f"--ort-ledger={ledger}", code=2)

    retiring = ("ledger", "retire", entry.id, f"--ort-ledger={ledger}")
    assert "still has it" in command(*retiring, f"--ort={faulty}", code=2)
    fixed = plant("ort.__version__ = '1.99.0.dev2'")
    command(*retiring, f"--ort={fixed}")
    assert status_of(other, faulty, ledger) == "failed"


TWINS = """format = 2
[[bug]]
id = "first"
title = "The cause"
releases = ">=1.99"
symptoms = "wrong-value"
facts = ["op=Gather", "external"]
cure = "inline-weights"

[[bug]]
id = "second"
title = "Another form"
same_as = "first"
releases = ">=1.99"
symptoms = "wrong-value"
facts = ["op=MatMul", "external"]
cure = "inline-weights"
"""


def test_twins_are_counted_and_retired_as_one_and_explain_no_more(faulty, plant, command, tmp_path):
    (ledger := tmp_path / "ledger.toml").write_text(TWINS)
    gather, matmul, concat = (
        Case(Recipe((Block(k),)), STEPS) for k in ("gather", "matmul", "concat")
    )
    with open_run(Settings(tmp_path / "out", str(faulty), ledger=str(ledger))) as run:
        assert [run.check(case).outcome.status for case in (gather, matmul)] == ["known"] * 2
        assert run.triage.outcome(concat).status == "failed"
    (row,) = run.report.findings
    assert (row.known, row.title, row.count) == ("first", "The cause", 2)

    write_case(tmp_path / "cases" / "second.json", matmul)
    retire = ("ledger", "retire", "first", f"--ort-ledger={ledger}")
    assert "second stays" in command(*retire, f"--ort={faulty}", code=2)
    assert ledger.read_text() == TWINS
    command(*retire, f"--ort={plant(UNRELEASED)}")
    assert not any(entry.is_in_release(Version("1.99.0")) for entry in read_ledger(ledger))


def test_users_model_is_pinned_as_a_copy(faulty, command, tmp_path):
    bundle = bundle_of(ModelFile(str(suite_root() / "models" / "mlp.onnxtxt")), faulty, tmp_path)
    ledger = tmp_path / "new" / "bugs.toml"
    command("ledger", "add", bundle, f"--ort-ledger={ledger}")
    moved = ledger.parent.rename(tmp_path / "moved") / "bugs.toml"
    pinned = read_pinned(read_ledger(moved)[0].pinned_case)
    assert pinned.model.path.startswith(str(moved.parent))
    assert status_of(pinned, faulty, moved) == "known"
    assert "already" in command("ledger", "add", bundle, f"--ort-ledger={moved}", code=2)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_ledger_keeps_its_mode(faulty, command, tmp_path):
    (ledger := tmp_path / "bugs.toml").write_text("format = 2\n")
    ledger.chmod(0o660)
    command("ledger", "add", bundle_of(Recipe(), faulty, tmp_path), f"--ort-ledger={ledger}")
    assert ledger.stat().st_mode & 0o777 == 0o660


@pytest.fixture
def relu_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, operator in (("m.onnx", "Relu"), ("other.onnx", "Abs")):
        text = f"g (float[9] x) => (float[9] y) {{ y = {operator}(x) }}"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), name)
    return "m.onnx"


def only_bundle():
    (bundle,) = Path("out/bundles").iterdir()
    return bundle


@pytest.mark.parametrize("with_outputs", [False, True])
def test_inputs_are_pinned_so_a_live_bug_is_not_retired(plant, command, relu_file, with_outputs):
    # Against stored outputs, the fault can be one that no setting of the optimizer shows.
    runtime = f"--ort={plant(f'always = {with_outputs}{ON_LARGE_VALUES}')}"
    Path("set").mkdir()
    for name in ("input_0.pb", "output_0.pb")[: 1 + with_outputs]:
        onnx.save_tensor(onnx.numpy_helper.from_array(np.full(9, 500, "f")), Path("set", name))
    command("check", relu_file, "--inputs=set", runtime, *QUICK, code=1)
    command("ledger", "add", only_bundle(), runtime, "--ort-ledger=bugs.toml")
    for folder in ("out", "set"):
        shutil.rmtree(folder)
    retiring = ("ledger", "retire", read_ledger(Path("bugs.toml"))[0].id, "--ort-ledger=bugs.toml")
    assert " stays: " in command(*retiring, runtime, code=2)
    command(*retiring, f"--ort={plant(UNRELEASED)}")


def test_bug_that_now_fails_in_another_way_is_not_retired(faulty, plant, command, tmp_path):
    ledger = tmp_path / "bugs.toml"
    command("ledger", "add", bundle_of(Recipe(), faulty, tmp_path), f"--ort-ledger={ledger}")
    worse = plant(f"{UNRELEASED}\ndef on_load(session): assert not session.has_data_file")
    retiring = ("ledger", "retire", read_ledger(ledger)[0].id, f"--ort-ledger={ledger}")
    assert "fails its pinned case" in command(*retiring, f"--ort={worse}", code=2)


def test_cost_whose_pinned_case_crashes_is_not_retired(plant, command, tmp_path):
    (ledger := tmp_path / "bugs.toml").write_text(COST)
    write_case(tmp_path / "cases" / "costs" / "dear.json", Case(Recipe(), STEPS))
    retiring = ("ledger", "retire", "dear", f"--ort-ledger={ledger}")
    crashing = plant("def on_load(session): session.has_data_file and os._exit(9)")
    assert "cannot be measured" in command(*retiring, f"--ort={crashing}", code=2)
    assert ledger.read_text() == COST
    assert "dear is fixed" in command(*retiring)


def test_difference_between_two_models_is_no_bug_of_ort(command, relu_file):
    command("compare", relu_file, "other.onnx", *QUICK, code=1)
    adding = ("ledger", "add", only_bundle(), "--ort-ledger=bugs.toml")
    assert "no bug of ORT" in command(*adding, code=2)
    assert not Path("bugs.toml").exists()


def test_add_waits_no_longer_than_the_timeout(faulty, plant, command, tmp_path):
    """A bundle with no cures is run again, here on a runtime that has the fault only after 2 s."""
    manifest = bundle_of(Recipe(), faulty, tmp_path) / "bundle.json"
    manifest.write_text(re.sub(r'"cures": \[[^]]*\]', '"cures": []', manifest.read_text()))
    slow = plant(f"{UNRELEASED}{SLOW_AND_WRONG}")
    adding = ("ledger", "add", manifest.parent, f"--ort-ledger={tmp_path / 'bugs.toml'}")
    assert "does not show" in command(*adding, f"--ort={slow}", "--ort-timeout=0.5", code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["retire", "gather-string-row", "--ort-ledger=b.toml"], "use gather-string-rows"),
        (["retire", "gather-string-rows", "--ort-ledger=b.toml"], "still has it"),
        (["retire", "gather-string-rows"], "--ort-ledger=FILE"),
        (["add", ".", "--ort-ledger=b.toml"], "not a bundle"),
    ],
)
def test_mistake_is_refused_and_writes_nothing(command, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in command("ledger", *words, code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1.17.0", "1.32.0", ">=1.17.0"),
        ("1.21.0", "1.26.0", ">=1.21.0,<1.27.0"),
        ("1.24.1", "1.24.1", ">=1.24.1,<1.24.2"),
    ],
)
def test_releases_are_found_without_trying_each(first, last, expected):
    tried = []

    def has_it(version):
        tried.append(version)
        return Version(first) <= version <= Version(last)

    assert releases_around(Version("1.24.1"), has_it) == expected
    assert len(tried) < len(RELEASES) / 2
