"""A user's test never shows as passed for a case that met a fault, or that never ran."""

import re
import sys

import pytest

TESTS = """
from ort_roundtrip import Mutant

# The known bug transposed-matrix-times-vector.
WRONG = Mutant('''<ir_version: 8, opset_import: ["": 17]>
    g (float[4, 4] x) => (float[4] y) <float[4] w>
    { t = Transpose <perm = [1, 0]> (x) y = MatMul(t, w) }''')
RIGHT = Mutant(WRONG.text.replace("MatMul(t", "MatMul(x"))

def test_known(roundtrip):
    roundtrip(WRONG).assert_matches_baseline()

def test_strict(roundtrip):
    roundtrip(WRONG).assert_matches_baseline(strict=True)

def test_right(roundtrip):
    roundtrip(RIGHT).assert_matches_baseline(strict=True)

def test_forgotten(roundtrip):
    roundtrip(RIGHT).assert_matches_baseline()
    roundtrip(RIGHT).externalize().reload()
"""


@pytest.mark.parametrize(
    "options", [[], [f"--ort-baseline={sys.executable}", "--ort-ledger=off"]], ids=["known", "old"]
)
def test_fault_is_an_expected_failure_unless_strict(shell, options):
    (shell.folder / "test_mine.py").write_text(TESTS)
    output = shell.pytest("-v", *options).output
    results = re.findall(r"^test_mine.py::test_(\w+) (\w+)", output, re.M)
    assert dict(results) == {
        "known": "XFAIL",
        "strict": "FAILED",
        "right": "PASSED",
        "forgotten": "FAILED",
    }
    assert "never runs it" in output
