"""Findings and cases, put into words for people."""

import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.record import CONTROL, COST, Record
from ort_roundtrip.text import plain
from ort_roundtrip.triage.causes import gist
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding

_LONGEST_GRAPH = 10_000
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


def cost_text(row: Mapping[str, Any]) -> str:
    """For a cost of a report."""
    basis = "before the step" if row["against"] == "step" else "on the baseline runtime"
    new, old = (amount_text(row["metric"], row[key]) for key in ("value", "baseline_value"))
    return (
        f"{row['name']}: {row['metric']} is {row['ratio']:.2f} times what it is {basis}\n"
        f"{new} against {old}"
    )


def growth_text(row: Mapping[str, Any]) -> str:
    """For a timing or a cost of the sweep. What is at fault can be long, so it comes last."""
    metric, keys, interval = row["metric"], ("value", "baseline_value"), ""
    if "seconds" in row:
        keys, interval = (
            ("seconds", "baseline_seconds"),
            f" ({row['low']:.2f} to {row['high']:.2f})",
        )
    new, old = (amount_text(metric, row[key]) for key in keys)
    basis = "before the step" if row["against"] == "step" else "on the baseline"
    return f"{metric} x{row['ratio']:.2f}{interval}, {new} against {old} {basis}: {row['name']}"


def amount_text(metric: str, value: float) -> str:
    if metric == "nodes":
        return counted(int(value), "node")
    return size_text(int(value)) if metric.endswith(("memory", "bytes")) else seconds_text(value)


def where(case: Case, finding: Finding) -> str:
    if finding.stage == "timing":
        return "the timing"
    if finding.stage == COST:
        return "the cost sweep"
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
        elif isinstance(value, Mutant):
            lines += ["model=Mutant(", textwrap.indent(_mutant_text(value), "    "), "),"]
        else:
            lines.append(f"{name}={value!r},")
    return "Case(\n" + textwrap.indent("\n".join(lines), "    ") + "\n)"


def _mutant_text(mutant: Mutant) -> str:
    graph = mutant.text.replace("\\", "\\\\").replace("'''", "\\'" * 3)
    if len(graph) > _LONGEST_GRAPH:
        lines = [shortened(line, 200) for line in graph.splitlines()]
        graph = "\n".join([*lines[:10], "# Cut short. The bundle's case.json has all of it."])
    others = (f"{k}={v!r}," for k, v in mutant.non_default().items() if k != "text")
    return "\n".join(["'''", graph, "''',", *others])


def finding_text(case: Case, finding: Finding) -> str:
    message = textwrap.indent(plain(finding.message), "    ")
    return f"{finding.symptom} at {where(case, finding)}:\n{message}"


def cause_lines(failed: Record, finding: Finding) -> Iterator[str]:
    """What the experiments showed."""
    if finding.passes:
        yield f"It goes away with {', '.join(finding.passes)} turned off."
    if finding.cures:
        yield f"It goes away {'; or '.join(map(worded, finding.cures))}."
    is_silent = finding.symptom.startswith("wrong-") and failed.last.name != CONTROL
    if is_silent and failed.source.is_generated and not failed.reference:
        yield "No reference could judge this model, so the expected values are ORT's own."


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}{language}\n{text.strip()}\n{fence}"
