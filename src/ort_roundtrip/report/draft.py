"""A bundle's report.md: a bug report in the sections of ORT's issue form."""

from collections.abc import Sequence

from ort_roundtrip.engine.record import Record
from ort_roundtrip.report.wording import fenced, symptom_text
from ort_roundtrip.text import plain
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import CONTROL, OPTIMIZED, Finding

_MOST_OPERATORS = 6
# Each stage, as someone who knows only ORT would put it.
_DOING = {
    CONTROL: "run with graph optimizations off",
    OPTIMIZED: "run with graph optimizations on",
    "externalize": "given external data",
    "save": "saved through `optimized_model_filepath`",
    "compile": "saved by `ModelCompiler`",
    "dump": "dumped by the provider",
    "tool": "rewritten by one of ORT's Python tools",
    "fix-shapes": "given fixed input shapes",
    "move": "moved to another folder",
    "reload": "loaded and run",
}
# The choices of the form.
_CHOICES = {"Darwin": "Mac", "x86_64": "X64", "AMD64": "X64", "aarch64": "ARM64", "arm64": "ARM64"}


def title_of(case: Case, finding: Finding) -> str:
    """Return a title with the operators, the symptom, and the pass or else the steps."""
    # A model may call its own operators anything.
    names = [name for name in finding.operators if name.isidentifier()]
    operators = ", ".join(names) if 0 < len(names) <= _MOST_OPERATORS else "A valid model"
    steps = ", ".join(step.tag for step in case.steps[: finding.steps_begun])
    culprit = f"from {', '.join(finding.passes)}" if finding.passes else steps and f"on {steps}"
    if finding.cost:
        culprit = f"in {finding.cost.metric}"
    return f"{operators}: {symptom_text(finding.symptom)} {culprit}".strip()


def summary_of(failed: Record) -> str:
    stages = [done.name for done in failed.steps if done.step] or [failed.last.name]
    doing = ", then ".join(_DOING[stage] for stage in stages if stage in _DOING)
    happens = f"{failed.runtime.build} gives {symptom_text(failed.failure.symptom)}"
    return f"{happens} when the model is {doing}" if doing else happens


def draft_report(
    failed: Record, finding: Finding, script: str, is_inline: bool, explanation: Sequence[str]
) -> str:
    runtime, about = failed.runtime, failed.runtime.environment
    system, *release, machine = about["platform"].split(" ")
    commit = f", commit {about['commit']}" if about.get("commit") else ""
    how = "Run this script." if is_inline else "Unpack the attached folder, and run its script."
    if finding.cost and finding.cost.against == "runtime":
        how += f" Give it the path of a Python that has {failed.runtimes.baseline.build}."
    others = (f"{name} {about[name]}" for name in ("python", "numpy", "processor"))
    sections = {
        "Describe the issue": "\n\n".join(
            [f"{summary_of(failed)}:", fenced(finding.message), *explanation]
        ),
        "To reproduce": f"{how} It fails while the fault is there.\n\n{fenced(script, 'python')}",
        "Platform": _CHOICES.get(system, system),
        "OS Version": f"{system} {' '.join(release)} ({'; '.join(others)})",
        "ONNX Runtime Installation": (
            "Built from Source" if runtime.is_local_build else "Released Package"
        ),
        "ONNX Runtime Version or Commit ID": f"{runtime.build}{commit}",
        "ONNX Runtime API": "Python",
        "Architecture": _CHOICES.get(machine, machine),
        "Execution Provider": "Default CPU" if runtime.provider.is_cpu else runtime.provider.name,
        "Execution Provider Library Version": ", ".join(
            about[name] for name in ("plugin", "device") if name in about
        ),
    }
    parts = (f"### {heading}\n\n{text}" for heading, text in sections.items() if text)
    return plain("\n\n".join([f"# {title_of(failed.case, finding)}", *parts]) + "\n")
