"""Tell findings apart by their cause, as far as that shows from outside."""

import re
from functools import lru_cache

import onnx

from ort_roundtrip.engine.record import COST
from ort_roundtrip.graphs.mutations.shapes import SQUARED
from ort_roundtrip.text import LOCAL_FOLDER
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding

# ORT wraps an error once for each node, subgraph and file that it passed through.
_WRAPPING = re.compile(
    r".*(Status Message:|failed:| , Error |initialization:|\[ONNXRuntimeError\] : \d+ : \w+ :"
    r"|\[\w+InferenceError\])"
)
_VARYING = re.compile(
    "|".join(
        [
            r"/onnxruntime_src/\S+ [^(]*\(\S*(,? [^\s()]+)*\)+",  # a C++ function
            r"\[with [^]]*\]",  # its template arguments
            r"name: \S* ?OpType: \w+",  # a node
            r"""<tmp>[^"',]*|\S*_MEM_ADDR_/\*""",  # a path in the scratch folder
            f"{LOCAL_FOLDER}|<folder>/",  # the folder of any other path
            r"""'[^']*'|"[^"]*"|\([\w()/]*\)""",  # a name or a type
            r"[\[{(][-\d, ]*[\]})]",  # a shape or an index
            r"\S*\.(onnx|ort|data|bin)\b",  # a file
            r"[\w.+-]*[^\x00-/:-\x7f][\w.+-]*",  # a number, or a word with a digit or an accent
        ]
    )
)


def gist(message: str) -> str:
    """The innermost error of a message, on one line."""
    return _WRAPPING.sub("", " ".join(message.partition("==> Context")[0].split())).strip()


def steady_words(finding: Finding) -> list[str]:
    """The runs of its message that lie between the names and the numbers."""
    text = finding.message if finding.symptom == "error" else finding.message.partition("\n")[0]
    return _VARYING.sub("\0", gist(text)).split("\0")


# A search holds each failure against all its leads.
@lru_cache(maxsize=4096)
def signature(finding: Finding) -> tuple[str, str]:
    """The symptom and the message, without what changes from case to case.

    It leaves out the stage, because every step that loads a model meets the same faults.
    """
    if finding.symptom in ("hang", "wrong-value"):
        return finding.symptom, ""
    if finding.stage == COST:
        # What it is against, and its metric.
        return finding.symptom, " ".join(finding.facts[:2])
    if finding.symptom == "slower":
        return finding.symptom, " ".join(finding.facts)
    pattern = re.sub(r"#[#\s,]*", "#", "#".join(steady_words(finding)))[:400]
    blamed = [fact for fact in finding.facts if fact in ("blamed-external", "blamed-shape-input")]
    return finding.symptom, " ".join([pattern, *blamed])


def traits(case: Case, finding: Finding) -> frozenset[str]:
    """What tells a mutant's failure from others of one pass, where no message does."""
    if not isinstance(case.model, Mutant) or finding.symptom in ("error", "bad-layout"):
        return frozenset()
    nodes = onnx.parser.parse_model(case.model.text).graph.node
    # The mutant passed before its last mutation. One attribute or several, the graph tells which.
    kinds = [each.partition(":")[0] for each in case.model.mutations if each != SQUARED]
    return frozenset(
        [
            *(node.op_type for node in nodes),
            *(f"{node.op_type}.{each.name}" for node in nodes for each in node.attribute),
            *(kind.removesuffix("s") for kind in kinds[-1:]),
        ]
    )


def cause(smallest: Case, finding: Finding) -> tuple[object, ...]:
    """Equal for two shrunk findings that should be reported as one."""
    if finding.passes:
        # One pass can go wrong in several ways, and a wrong value says nothing of which.
        operators = () if finding.symptom == "error" else finding.operators
        return *signature(finding), finding.passes, operators, sorted(traits(smallest, finding))
    steps = tuple(
        step.tag for step in smallest.steps[: finding.steps_begun] if step.tag != "reload"
    )
    if finding.symptom in ("error", "bad-layout"):
        return *signature(finding), steps
    # With no message to go by, the experiments and what the case is made of must tell.
    return *signature(finding), finding.cures or steps, finding.operators
