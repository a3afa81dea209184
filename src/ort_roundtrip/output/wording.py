"""Findings and cases, put into words for people."""

import os
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import onnx

from ort_roundtrip.roundtrip.trip import Trip
from ort_roundtrip.search.causes import gist
from ort_roundtrip.storage.tensors import clear_data
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding

_LONGEST_GRAPH = 4000
_CPP_FUNCTION = re.compile(
    r"/onnxruntime_src/\S*/(\S+:\d+) [^(]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])?"
)


def plain(text: str) -> str:
    """Without the control characters by which a model's names could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def headline(message: str) -> str:
    """The innermost error, with only the file and line of the C++ function that raised it."""
    return _CPP_FUNCTION.sub(r"\1", gist(message))


def nearby(path: Path) -> str:
    """From the working folder, if it is inside that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command_line(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def where(case: Case, finding: Finding) -> str:
    if finding.steps_begun:
        return f"step {finding.steps_begun} of {len(case.steps)} ({finding.stage})"
    optimizer = " with the optimizer off" if finding.stage == "control" else ""
    return f"the {finding.stage} (the untouched model{optimizer})"


def case_text(case: Case) -> str:
    """As Python, to paste into a test."""
    lines = []
    for name, value in case.non_default().items():
        if name == "steps":
            lines += ["steps=(", *(f"    {step!r}," for step in value), "),"]
        else:
            lines.append(f"{name}={value!r},")
    return "Case(\n" + textwrap.indent("\n".join(lines), "    ") + "\n)"


def finding_text(case: Case, finding: Finding) -> str:
    message = textwrap.indent(plain(finding.message), "    ")
    return f"{finding.symptom} at {where(case, finding)}:\n{message}"


def draft_report(trip: Trip, finding: Finding, script: str, repeats: bool) -> str:
    runtime = trip.rig.runtime
    environment = runtime.to_json() | runtime.environment
    if trip.rig.baseline is not runtime:
        environment["expected outputs from"] = str(trip.rig.baseline)
    route = ", ".join(step.tag for step in trip.case.steps[: finding.steps_begun]) or "load"
    repetition = "repeats" if repeats else "did NOT repeat"
    sections = [
        f"# {finding.symptom} on a valid model: {route} (ONNX Runtime {runtime.version})",
        "## Describe the issue",
        "A model should give the same answers wherever its weights are stored, and whether or "
        f"not its shapes are fixed. This one fails at {where(trip.case, finding)}:",
        _fenced(finding.message),
        f"The failure {repetition} in a fresh process. The steps:",
        _fenced(case_text(trip.case), "python"),
        *_graph_section(trip.subject.model),
        "## To reproduce",
        "Unpack the attached folder and run `python reproduce.py`.",
        _fenced(script, "python"),
        "## Environment",
        _fenced("\n".join(f"{name}: {value}" for name, value in environment.items())),
    ]
    return "\n\n".join(sections) + "\n"


def _graph_section(model: onnx.ModelProto) -> list[str]:
    if len(model.graph.node) > 100:
        return []
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for held in held_tensors(bare):
        if held.tensor.ByteSize() > 200:
            clear_data(held.tensor)
            held.tensor.ClearField("string_data")
    text = onnx.printer.to_text(bare)
    if len(text) > _LONGEST_GRAPH:
        return []
    return ["The graph, with its larger weights left out:", _fenced(text)]


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}{language}\n{text.strip()}\n{fence}"
