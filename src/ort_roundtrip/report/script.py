"""The standalone script of a finding: the lines that the worker ran, and a check."""

import inspect
import textwrap

from ort_roundtrip.engine.run import Attempt
from ort_roundtrip.engine.trip import PRELUDE
from ort_roundtrip.report import script_checks
from ort_roundtrip.runtime import remote
from ort_roundtrip.values.outcome import Finding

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


def standalone_script(
    attempt: Attempt, finding: Finding, source: str, has_raw_outputs: bool
) -> str:
    """`source` is the source model's path, from the bundle's files/ folder."""
    trip, check = attempt.trip, attempt.check
    summary = f"{finding.symptom} at {finding.stage}, on {trip.runtimes.runtime}: {finding.message}"
    # wrap() turns every line break into a space, so no text from a model can leave the comment.
    printable = "".join(c if c.isprintable() else " " for c in summary[:600])
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(printable, 96))
    imports, functions = "", [inspect.getsource(remote.run) if has_raw_outputs else _PLAIN_RUN]
    if has_raw_outputs:
        imports += "import ctypes\n"
    paragraphs = [_SET_UP.format(source=source, feeds=len(trip.feeds))]
    if check.startswith("check_outputs"):
        functions.append(inspect.getsource(script_checks.check_outputs))
        paragraphs.append(_expected(attempt))
    elif check.startswith("check_layout"):
        imports += "import onnx\n"
        functions.append(inspect.getsource(script_checks.tensors_in))
        functions.append(inspect.getsource(script_checks.check_layout))
    steps = [*trip.script_so_far(), check]
    if finding.symptom == "slower":
        functions.append(inspect.getsource(script_checks.check_speed))
        steps = [check]
    if finding.symptom == "hang":
        steps.insert(0, "import faulthandler\nfaulthandler.dump_traceback_later(60, exit=True)")
    paragraphs.append("\n".join(filter(None, steps)) + "\n")
    paragraphs.append('os.chdir(here)\nprint("No fault on onnxruntime", ort.__version__)\n')
    definitions = "\n\n".join([f"{comment}#\n{_HEAD}{imports}{PRELUDE}", *functions])
    # Python would read a "coding:" in the first two lines, which must therefore be ours.
    return "#!/usr/bin/env python3\n#\n" + definitions + "\n\n" + "\n".join(paragraphs)


def _expected(attempt: Attempt) -> str:
    trip = attempt.trip
    if trip.expected_lines:
        return "\n".join(["# The baseline.", *trip.expected_lines, "expected = dict(result)\n"])
    indices = [list(trip.feeds).index(sizes) for sizes in trip.expected]
    return f"expected = {{i: load(f'expected-{{i}}.npz') for i in {indices}}}\n"
