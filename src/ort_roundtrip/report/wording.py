"""Findings and cases, put into words for people."""

import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from ort_roundtrip.engine.trip import Trip
from ort_roundtrip.storage.tensors import clear_data
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.text import plain
from ort_roundtrip.triage.causes import gist
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding

_LONGEST_GRAPH = 4000
_CPP_FUNCTION = re.compile(
    r"/onnxruntime_src/\S*/(\S+:\d+) [^(]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])?"
)


def headline(message: str) -> str:
    """The innermost error, with only the file and line of the C++ function that raised it."""
    return _CPP_FUNCTION.sub(r"\1", gist(message))


def nearby(path: Path) -> str:
    """From the working folder, if it is inside that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command_line(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def replay_command(out: Path, row: Mapping[str, Any]) -> str:
    """For a finding of the report in `out`."""
    bundle = nearby(out / row["bundle"])
    return command_line("ort-roundtrip", "replay", bundle, *row.get("replay_options", ()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def size_text(size: int) -> str:
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} B"


def seconds_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def timing_text(row: Mapping[str, Any]) -> str:
    """For a timing of a report."""
    basis = "before the step" if row["against"] == "step" else "on the baseline runtime"
    return (
        f"{row['name']}: {row['metric']} takes {row['ratio']:.2f} times as long as {basis} "
        f"({row['low']:.2f} to {row['high']:.2f}; the margin is {row['margin']:g})\n"
        f"{seconds_text(row['seconds'])} against {seconds_text(row['baseline_seconds'])}; peak "
        f"memory {size_text(row['peak_bytes'])} against {size_text(row['baseline_peak_bytes'])}"
    )


def where(case: Case, finding: Finding) -> str:
    if finding.stage == "timing":
        return "the timing"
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
    runtime = trip.runtimes.runtime
    environment = runtime.to_json() | runtime.environment
    if trip.runtimes.baseline is not runtime:
        environment["expected outputs from"] = str(trip.runtimes.baseline)
    route = ", ".join(step.tag for step in trip.case.steps[: finding.steps_begun]) or "load"
    repetition = "repeats" if repeats else "did NOT repeat"
    sections = [
        f"# {finding.symptom} on a valid model: {route} (ONNX Runtime {runtime.version})",
        "## Describe the issue",
        "Neither a model's answers nor its speed should suffer from where its weights are stored, "
        f"or from fixed shapes. This one fails at {where(trip.case, finding)}:",
        fenced(finding.message),
        f"The failure {repetition} in a fresh process. The steps:",
        fenced(case_text(trip.case), "python"),
        *_graph_section(trip.subject.model),
        "## To reproduce",
        "Unpack the attached folder and run `python reproduce.py`.",
        fenced(script, "python"),
        "## Environment",
        fenced("\n".join(f"{name}: {value}" for name, value in environment.items())),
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
    return ["The graph, with its larger weights left out:", fenced(text)]


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}{language}\n{text.strip()}\n{fence}"
