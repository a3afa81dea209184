"""A bundle's report.md: the draft of a bug report for ORT's tracker."""

from collections.abc import Sequence

import msgspec
import onnx

from ort_roundtrip.engine.record import Record
from ort_roundtrip.report.wording import case_text, fenced, symptom_text, what_happened
from ort_roundtrip.storage.tensors import clear_data
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.text import plain
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding

_LONGEST_GRAPH = 4000
_MOST_OPERATORS = 6


def title_of(case: Case, finding: Finding) -> str:
    """The operators, the symptom, and the pass or else the steps."""
    # A model may call its own operators anything.
    names = [name for name in finding.operators if name.isidentifier()]
    operators = ", ".join(names) if 0 < len(names) <= _MOST_OPERATORS else "A valid model"
    steps = ", ".join(step.tag for step in case.steps[: finding.steps_begun]) or "load"
    culprit = f"from {', '.join(finding.passes)}" if finding.passes else f"on {steps}"
    if finding.cost:
        culprit = f"in {finding.cost.metric}"
    return f"{operators}: {symptom_text(finding.symptom)} {culprit}"


def draft_report(
    failed: Record, finding: Finding, script: str, repeats: bool | None, explanation: Sequence[str]
) -> str:
    runtime = failed.runtime
    environment = msgspec.structs.asdict(runtime.build) | runtime.environment
    if failed.runtimes.are_two:
        environment["compared with"] = str(failed.runtimes.baseline)
    sections = [
        f"# {title_of(failed.case, finding)} (ONNX Runtime {runtime.version})",
        "## Describe the issue",
        f"{runtime.distribution} {runtime.version} gives "
        f"{what_happened(finding.symptom, finding.stage)}:",
        fenced(finding.message),
        *explanation,
        *["The failure did NOT repeat in a fresh process."] * (repeats is False),
        "The steps:",
        fenced(case_text(failed.case), "python"),
        *_graph_section(failed.source.model),
        "## To reproduce",
        "Unpack the attached folder and run `python reproduce.py`.",
        fenced(script, "python"),
        "## Environment",
        fenced("\n".join(f"{name}: {value}" for name, value in environment.items())),
    ]
    return plain("\n\n".join(sections) + "\n")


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
