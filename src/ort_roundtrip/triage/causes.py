"""Tell failures apart by their cause, as far as that shows from outside."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from ort_roundtrip.generate.features import features_of
from ort_roundtrip.generate.mutations.shapes import SQUARED
from ort_roundtrip.triage.findings import Filed
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Finding


def is_same_fault(seen: Finding | None, sought: Finding) -> bool:
    """A regression stays the same fault only while the baseline runtime passes the case."""
    if seen is None or seen.regression < sought.regression:
        return False
    return seen.known == sought.known and seen.signature == sought.signature


def traits(case: Case, finding: Finding) -> frozenset[str]:
    """Return what tells a mutant's failure from others of one pass, where no message does."""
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
    """Return a key that is equal for two shrunk findings that should be reported as one."""
    if finding.symptom == "larger":
        return finding.signature, finding.passes
    if finding.passes:
        # One pass can go wrong in several ways, and a wrong value says nothing of which.
        operators = () if finding.symptom == "error" else finding.operators
        return finding.signature, finding.passes, operators, sorted(traits(smallest, finding))
    steps = tuple(
        each.tag for each in smallest.steps[: finding.steps_begun] if each.tag != "reload"
    )
    if finding.symptom in ("error", "bad-layout"):
        return finding.signature, steps
    # With no message to go by, the experiments and what the case is made of must tell.
    return finding.signature, finding.cures or steps, finding.operators


def rough_cause(case: Case, finding: Finding) -> tuple[object, ...]:
    """Return a key for a failure that is not shrunk, which groups less exactly than `cause`."""
    # An error's message tells more than its stage. A crash has little else to tell it by.
    if finding.symptom in ("error", "bad-layout") and finding.steps_begun:
        return finding.signature, "a step"
    # Many passes go wrong with the same words, or with none.
    return finding.signature, finding.stage, getattr(case.model, "pattern", "")


@dataclass
class FailureGroup:
    """The failures of one cause, with what is known of it."""

    finding: Finding
    filed: Filed
    # The features that the smallest case could not do without.
    trigger: frozenset[str] = frozenset()
    # For a mutant that a pass gets wrong, what its smallest graph has.
    traits: frozenset[str] = frozenset()
    # Experiments on its passes, each of which cures it.
    cures: tuple[str, ...] = ()
    # The state of a user's model. The story holds only for as long as that is unchanged.
    files: object = None

    def explains(self, case: Case, finding: Finding, is_cured_by: Callable[[str], bool]) -> bool:
        """A group that names passes must cure the case. Any other goes by what its case needs."""
        if finding.known:
            return True
        if finding.symptom == "larger":
            return finding.passes == self.finding.passes
        has_operators = {*self.finding.operators} <= {*finding.operators}
        # A mutant's error is told by its message and its cure, whatever operators surround it.
        is_mutant = isinstance(case.model, Mutant)
        if not self.finding.passes:
            is_told = has_operators or not is_mutant or finding.symptom in ("error", "bad-layout")
            return is_told and self.trigger <= features_of(case, finding.steps_begun)
        is_alike = self.traits <= traits(case, finding) and (has_operators or is_mutant)
        return is_alike and all(map(is_cured_by, self.cures))
