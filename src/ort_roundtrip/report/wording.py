"""Findings and cases, put into words for people."""

import os
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

from ort_roundtrip.text import plain, shortened
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import CONTROL, COST, OPTIMIZED, TIMING, Finding
from ort_roundtrip.values.rows import FindingRow

_LONGEST_GRAPH = 10_000


def nearby(path: Path) -> str:
    """Return the path from the working folder, if it is inside that."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command_line(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def replay_command(out: Path, row: FindingRow) -> str:
    """Return the command that replays a finding of the report in `out`."""
    bundle = nearby(out / (row.bundle or ""))
    return command_line("ort-roundtrip", "replay", bundle, *row.replay_options)


_SYMPTOMS = {
    "crash": "a crash",
    "hang": "a hang",
    "error": "an error",
    "wrong-value": "wrong values",
    "wrong-shape": "a wrong shape",
    "bad-layout": "a damaged file",
    "slower": "a slowdown",
    "larger": "a growth",
}
_STAGES = {
    CONTROL: "from the original model, with the optimizer off",
    OPTIMIZED: "from the original model, with the optimizer on",
}


def symptom_text(symptom: str) -> str:
    return _SYMPTOMS.get(symptom, symptom)


def what_happened(symptom: str, stage: str) -> str:
    """Return a phrase such as "wrong values from the original model, with the optimizer on"."""
    if stage in (TIMING, COST):
        return symptom_text(symptom)
    return f"{symptom_text(symptom)} {_STAGES.get(stage, f'in the {stage} step')}"


def case_text(case: Case) -> str:
    """Return the case as Python, to paste into a test."""
    lines = []
    for name, value in case.non_default().items():
        if name == "steps":
            lines += ["steps=(", *(f"    {step!r}," for step in value), "),"]
        elif isinstance(value, Mutant):
            opening = f"model={type(value).__name__}("
            lines += [opening, textwrap.indent(_mutant_text(value), "    "), "),"]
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
    what = what_happened(finding.symptom, finding.stage)
    is_step = finding.steps_begun and not finding.cost
    place = f" (step {finding.steps_begun} of {len(case.steps)})" if is_step else ""
    return f"{what[0].upper()}{what[1:]}{place}:\n{message}"


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{fence}{language}\n{text.strip()}\n{fence}"
