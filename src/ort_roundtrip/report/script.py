"""The standalone script of a finding: the lines that the worker ran, and a check."""

import inspect
import subprocess
import textwrap
from pathlib import Path

from ort_roundtrip.engine import compare
from ort_roundtrip.engine.checks import expected_of
from ort_roundtrip.engine.record import COST, Record, StepRecord
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.sessions import CLOSE
from ort_roundtrip.report import script_checks, script_costs
from ort_roundtrip.runtime import remote
from ort_roundtrip.runtime.worker import environment_of
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.values.outcome import Finding

_SPARE_SECONDS = 20
_OWN_MISTAKES = ("NameError", "SyntaxError", "KeyError", "ModuleNotFoundError", "FileNotFoundError")
_HEAD = """\
# Needs only onnx, numpy and onnxruntime. It ends in an error or a crash if the fault is there.
from __future__ import annotations

import os
import shutil
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
"""
_SET_UP = """\
def load(name):
    with np.load(os.path.join(here, name)) as stored:
        arrays = [stored[f"arr_{{i}}"] for i in range(len(stored["names"]))]
        arrays = [a.astype(object) if a.dtype.kind == "U" else a for a in arrays]
        return dict(zip(stored["names"].tolist(), arrays))


here = os.path.dirname(os.path.abspath(__file__))
scratch = tempfile.TemporaryDirectory()
root = shutil.copytree(os.path.join(here, "files"), os.path.join(scratch.name, "files"))
source = at({source!r})
feeds = [load(f"inputs-{{i}}.npz") for i in range({feeds})]
"""
_PLAIN_RUN = """\
def run(session, feed):
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))
"""


def standalone_script(failed: Record, finding: Finding, source: str, has_raw_outputs: bool) -> str:
    """`source` is the source model's path, from the bundle's files/ folder."""
    check = failed.failure.check
    summary = (
        f"{finding.symptom} at {finding.stage}, on {failed.runtimes.runtime}: {finding.message}"
    )
    # wrap() turns every line break into a space, so no text from a model can leave the comment.
    printable = "".join(c if c.isprintable() else " " for c in summary[:600])
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(printable, 96))
    imports, functions = "", [inspect.getsource(remote.run) if has_raw_outputs else _PLAIN_RUN]
    if has_raw_outputs:
        imports += "import ctypes\n"
    paragraphs = [_SET_UP.format(source=source, feeds=len(failed.feeds))]
    if check.startswith("check_outputs"):
        imports += "from typing import NamedTuple\n"
        comparison = inspect.getsource(compare)
        functions.append(comparison[comparison.index("class ") :])
        functions.append(inspect.getsource(script_checks.check_outputs))
        paragraphs.append(_expected(failed))
    elif check.startswith("check_layout"):
        imports += "import onnx\n"
        functions.append(inspect.getsource(script_checks.tensors_in))
        functions.append(inspect.getsource(script_checks.check_layout))
    steps = [
        *failed.stage.script,
        *(_while_open(failed.last) if check else failed.last.lines),
        check,
    ]
    if finding.stage == COST:
        functions = [inspect.getsource(f) for f in (script_costs.cost_of, script_costs.check_cost)]
        steps = [*(() if "against=step" in finding.facts else failed.stage.script), check]
    elif finding.symptom == "slower":
        functions.append(inspect.getsource(script_checks.check_speed))
        steps = [check]
    if finding.symptom == "hang":
        seconds = failed.runtimes.timeout_for(failed.source)
        steps.insert(
            0, f"import faulthandler\nfaulthandler.dump_traceback_later({seconds}, exit=True)"
        )
    paragraphs.append("\n".join(filter(None, steps)) + "\n")
    paragraphs.append('os.chdir(here)\nprint("No fault on onnxruntime", ort.__version__)\n')
    definitions = "\n\n".join([f"{comment}#\n{_HEAD}{imports}{PRELUDE}", *functions])
    # Python would read a "coding:" in the first two lines, which must therefore be ours.
    return "#!/usr/bin/env python3\n#\n" + definitions + "\n\n" + "\n".join(paragraphs)


def _while_open(done: StepRecord) -> tuple[str, ...]:
    """An output may live in memory that its session frees."""
    return done.lines[:-1] if done.lines[-1:] == (CLOSE,) else done.lines


def expecting_step(failed: Record) -> StepRecord | None:
    """The run that gave the expected outputs, if a script can make it again."""
    if failed.failure.expected:
        return None
    if failed.last.step:
        return None if failed.runtimes.are_two or failed.stage.expected else failed.baseline
    return failed.steps[0] if len(failed.steps) > 1 else None


def _expected(failed: Record) -> str:
    if done := expecting_step(failed):
        keeping = "expected, its_session = dict(outputs), session\n"
        return "\n".join([f"# The {done.name}.", *_while_open(done), keeping])
    indices = [list(failed.feeds).index(sizes) for sizes in expected_of(failed)]
    return f"expected = {{i: load(f'expected-{{i}}.npz') for i in {indices}}}\n"


def script_shows(bundle: Path, failed: Record) -> bool | None:
    """Run a bundle's script, as its reader will. None if that tells nothing."""
    runtime = failed.runtimes.runtime
    if failed.failure.symptom == "slower" and "untouched()" in failed.failure.check:
        return None
    others = [failed.runtimes.baseline.interpreter.path] * (failed.last.name == COST)
    with scratch_folder("script") as scratch:
        try:
            done = subprocess.run(
                [runtime.interpreter.path, bundle / "reproduce.py", *others],
                capture_output=True,
                cwd=scratch,
                env=environment_of(runtime.interpreter, str(scratch)),
                timeout=failed.runtimes.timeout_for(failed.source) + _SPARE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return None
    last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    is_own_mistake = last.startswith(_OWN_MISTAKES) and last[:12] not in failed.failure.message
    return done.returncode != 0 and not is_own_mistake
