"""The plugin in a project that is not this one."""

import json
import re
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
BYSTANDER = """\
import sys
import pytest

@pytest.fixture
def roundtrip():
    return "this project's own"

@pytest.mark.large
def test_nothing_heavy_is_loaded(roundtrip):
    assert roundtrip == "this project's own"
    assert not {"numpy", "onnx", "onnxruntime"} & sys.modules.keys()
"""


@pytest.fixture
def documented_example(shell):
    tutorial = (CHECKOUT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(# test_weights\.py\n.*?)```", tutorial, re.S)
    (shell.folder / "test_weights.py").write_text(example, encoding="utf-8")


def test_project_that_does_not_use_it_is_left_alone(shell):
    (shell.folder / "test_bystander.py").write_text(BYSTANDER)
    ran = shell.run(sys.executable, "-m", "pytest")
    assert ran.code == 0, ran.output
    assert "1 passed" in ran.last_line
    assert "ort-roundtrip" in ran.output, "the plugin was not loaded at all"
    assert not (shell.folder / "ort-report").exists()


@pytest.mark.usefixtures("documented_example")
@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.slow
def test_documented_example_passes_with_no_option(shell, workers):
    ran = shell.run(sys.executable, "-m", "pytest", "-n", workers)
    assert ran.code == 0, ran.output
    report = json.loads((shell.folder / "ort-report" / "report.json").read_text(encoding="utf-8"))
    assert report["cases"]["passed"] > 20
    assert f"{report['cases']['passed']} passed, 0 failed" in ran.output


@pytest.mark.usefixtures("documented_example")
def test_documented_example_catches_a_fault(shell, plant, off_by_one):
    ran = shell.pytest(f"--ort={plant(off_by_one)}")
    assert ran.code == 1, ran.output
    assert "3 failed" in ran.last_line
    assert {row["symptom"] for row in ran.new_findings} == {"wrong-value"}
