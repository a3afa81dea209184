"""`ledger add` makes a finding known, and after `ledger retire` its return is seen."""

import pytest
from packaging.version import Version

from ort_roundtrip import Block, Case, Externalize, ModelFile, Recipe, Reload
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.drafting import releases_around
from ort_roundtrip.triage.ledger import read_ledger, read_pinned
from ort_roundtrip.workflows.run import open_run

STEPS = (Externalize(threshold=0), Reload())
OLD_LEDGER = suite_root() / "tests" / "harness" / "formats" / "ledger.toml"


@pytest.fixture(scope="module")
def faulty(plant, off_by_one):
    """Its number is no release's, so no release is installed to compare with."""
    return plant(f"ort.__version__ = '1.99.0.dev1'\n{off_by_one}")


def status_of(case, python, ledger):
    with open_run(Settings(ledger.parent / "out", str(python), ledger=str(ledger))) as run:
        return run.triage.outcome(case).status


def bundle_of(model, python, out):
    with open_run(Settings(out, runtime=str(python))) as run:
        return out / run.check(Case(model, STEPS)).lead.row["bundle"]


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


def test_users_model_is_pinned_as_a_copy(faulty, command, tmp_path):
    bundle = bundle_of(ModelFile(str(suite_root() / "models" / "mlp.onnxtxt")), faulty, tmp_path)
    ledger = tmp_path / "new" / "bugs.toml"
    command("ledger", "add", bundle, f"--ort-ledger={ledger}")
    moved = ledger.parent.rename(tmp_path / "moved") / "bugs.toml"
    pinned = read_pinned(read_ledger(moved)[0].pinned_case)
    assert pinned.model.path.startswith(str(moved.parent))
    assert status_of(pinned, faulty, moved) == "known"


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
