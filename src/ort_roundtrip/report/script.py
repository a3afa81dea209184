"""The standalone script of a finding: the lines that the worker ran, and a check."""

import inspect
import math
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ort_roundtrip.checks.compare import usual_tolerance
from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.record import Mismatch, Record, StepRecord
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.report import script_checks
from ort_roundtrip.report.wording import what_happened
from ort_roundtrip.runtime import remote
from ort_roundtrip.runtime.worker import environment_of
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.values.arrays import arrays
from ort_roundtrip.values.outcome import Cost, Finding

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
    failure, what = failed.failure, what_happened(finding.symptom, finding.stage)
    summary = f"{failed.runtime} gives {what}: {finding.message}"
    # wrap() turns every line break into a space, so no text from a model can leave the comment.
    printable = "".join(c if c.isprintable() else " " for c in summary[:600])
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(printable, 96))
    imports, functions = "", [inspect.getsource(remote.run) if has_raw_outputs else _PLAIN_RUN]
    if has_raw_outputs:
        imports += "import ctypes\n"
    paragraphs = [_SET_UP.format(source=source, feeds=len(failed.feeds))]
    steps = [*failed.stage.script, *_while_open(failed.last), failure.check]
    if failure.mismatch:
        functions += _sources(arrays, script_checks.check_output)
        paragraphs.append(_expected(failed, failure.mismatch))
        steps.append(_output_check(failed, failure.mismatch))
    elif failure.cost:
        functions = _sources(script_checks.cost_of, script_checks.check_cost)
        earlier = () if failure.cost.against == "step" else failed.stage.script
        steps = [*earlier, _cost_check(failed, failure.cost)]
    elif not failure.check:
        steps = [*failed.stage.script, *failed.last.lines]
    elif failure.symptom == "bad-layout":
        imports += "import onnx\n"
        functions += _sources(script_checks.tensors_in, script_checks.check_layout)
    if finding.symptom == "hang":
        seconds = failed.timeout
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
    """Return the run that gave the expected outputs, if a script can make it again."""
    runs = {"control": failed.steps[0], "untouched": failed.untouched_run}
    return runs.get(failed.failure.basis or "")


def _expected(failed: Record, mismatch: Mismatch) -> str:
    index = list(failed.feeds).index(mismatch.sizes)
    if done := expecting_step(failed):
        keeping = f"expected, its_session = dict(outputs)[{index}], session\n"
        return "\n".join(["# The expected outputs.", *_while_open(done), keeping])
    return f"expected = load('expected-{index}.npz')\n"


def _output_check(failed: Record, mismatch: Mismatch) -> str:
    """A script cannot estimate rounding. So that it passes once fixed, it allows half the fault."""
    want = dict(arrays(mismatch.expectation.outputs[mismatch.sizes])).get(mismatch.output)
    relative = 0 if want is None else usual_tolerance(mismatch.output, want).relative / 2
    absolute = mismatch.gap / 2 if math.isfinite(mismatch.gap) else relative
    runs = f"[got for at, got in outputs if at == {list(failed.feeds).index(mismatch.sizes)}]"
    return f"check_output({runs}, expected, {mismatch.output!r}, {relative}, {absolute:.3g})"


def _cost_check(failed: Record, cost: Cost) -> str:
    stages = {"before": failed.previous} if cost.against == "step" else {}
    lines = []
    for name, stage in (stages := stages | {"after": failed.stage}).items():
        opening = session_script(failed, stage, more_options=["prepare(options)"])
        body = textwrap.indent("\n".join([*opening, "return session"]), "    ")
        lines.append(f"def {name}(prepare):\n{body}\n")
    feed = f"feeds[{list(failed.feeds).index(failed.main_sizes)}]"
    arguments = f"{feed}, {cost.metric!r}, {cost.margin}, {cost.baseline_value}"
    return "\n".join([*lines, f"check_cost([{', '.join(stages)}], {arguments})"])


def script_shows(bundle: Path, failed: Record) -> bool | None:
    """Run a bundle's script, as its reader will. Return None if that tells nothing."""
    runtime = failed.runtime
    others = [failed.runtimes.baseline.interpreter.path] * bool(failed.failure.cost)
    with scratch_folder("script") as scratch:
        try:
            done = subprocess.run(
                [runtime.interpreter.path, bundle / "reproduce.py", *others],
                capture_output=True,
                cwd=scratch,
                env=environment_of(runtime.interpreter, str(scratch)),
                timeout=failed.timeout + _SPARE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return None
    last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    is_own_mistake = last.startswith(_OWN_MISTAKES) and last[:12] not in failed.failure.message
    return done.returncode != 0 and not is_own_mistake


def _sources(*functions: Callable[..., Any]) -> list[str]:
    return [inspect.getsource(function) for function in functions]
