"""With --ort-baseline, a fault is still told from a known bug, on whichever side it is."""

import sys

import pytest

from ort_roundtrip import Case, Recipe, Reload
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run

LEDGER = """\
format = 1

[[bug]]
id = "fails-untouched"
title = "Even the untouched model fails"
releases = ">=1.17"
stages = "control"
symptoms = "error"
message = "the listed fault"
trigger = [{part = "block", kind = "matmul"}]
"""


def outcome_with(tmp_path, runtime, baseline):
    (tmp_path / "ledger.toml").write_text(LEDGER)
    ledger = str(tmp_path / "ledger.toml")
    settings = Settings(tmp_path, runtime=str(runtime), baseline=str(baseline), ledger=ledger)
    with open_run(settings) as run:
        return run.check(Case(Recipe(), (Reload(),))).outcome


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("the listed fault", "known"),
        ("another fault", "failed"),
        ("Could not find an implementation for MatMul(13)", "failed"),
    ],
)
def test_fault_of_the_runtime_under_test(plant, tmp_path, message, status):
    faulty = plant(f"def on_load(session): raise RuntimeError({message!r})")
    assert outcome_with(tmp_path, faulty, sys.executable).status == status


def test_fault_of_the_baseline_is_not_held_against_the_runtime(plant, tmp_path):
    faulty = plant("def on_load(session): raise RuntimeError('another fault')")
    outcome = outcome_with(tmp_path, sys.executable, faulty)
    assert outcome.status == "passed"
    assert "another fault" in outcome.baseline_finding.message
