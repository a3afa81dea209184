"""Tell findings apart by their cause, as far as that shows from outside."""

import re

from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Recipe
from ort_roundtrip.values.outcome import Finding

_VARYING = re.compile(
    r"""
    <tmp>[^"'\n]*          # a path in the scratch folder
    | '[^'\n]*' | "[^"\n]*"  # a name
    | [\[{(][-\d, ]*[\]})]   # a shape or an index
    | [\w.+-]*\d[\w.+-]*     # a number, or a name that holds one
    """,
    re.VERBOSE,
)


def signature(finding: Finding) -> tuple[str, str]:
    """The symptom and the message, without what changes from case to case.

    It leaves out the stage, because every step that loads a model meets the same faults.
    """
    if finding.symptom in ("hang", "wrong-value"):
        return finding.symptom, ""
    first_line = finding.message.partition("\n")[0]
    text = finding.message if finding.symptom == "error" else first_line
    # The failing node's type says where a fault showed, not what it is.
    text = re.sub(r"Op \(\w+\)|op_type:\w+", "Op", " ".join(text.split()))
    return finding.symptom, re.sub(r"#[#\s,]*", "#", _VARYING.sub("#", text))[:400]


def cause(smallest: Case, finding: Finding) -> tuple[object, ...]:
    """Equal for two shrunk findings that should be reported as one."""
    steps = tuple(
        step.tag for step in smallest.steps[: finding.steps_begun] if step.tag != "reload"
    )
    if finding.symptom in ("error", "bad-layout") or not isinstance(smallest.model, Recipe):
        return *signature(finding), steps
    # With no message to go by, what the case is made of must tell.
    made_of = sorted((block.kind, *block.non_default()) for block in smallest.model.blocks)
    return *signature(finding), steps, tuple(made_of)
