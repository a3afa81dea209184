"""What a round trip came to."""

from dataclasses import dataclass
from typing import Literal

from ort_roundtrip.values.base import Value

Symptom = Literal[
    "crash", "hang", "error", "wrong-value", "wrong-shape", "bad-layout", "slower", "larger"
]
Status = Literal["passed", "failed", "known", "unsupported"]


@dataclass(frozen=True, repr=False)
class Finding(Value):
    tag = "finding"

    # "control", "baseline", or the tag of a step.
    stage: str
    symptom: Symptom
    # ORT's whole message, or ours.
    message: str
    # How many of the case's steps had begun.
    steps_begun: int = 0
    # What was true of the files in play.
    facts: tuple[str, ...] = ()
    # The id of the ledger entry that matches.
    known: str | None = None
    # The optimizer's passes or rules that cure it when turned off.
    passes: tuple[str, ...] = ()
    # The other experiments that cure it, such as "inline-weights".
    cures: tuple[str, ...] = ()
    # The types of the nodes in the smallest model that has it.
    operators: tuple[str, ...] = ()
    # The baseline runtime lacks this fault.
    regression: bool = False
    # Though it is known, it fails the run: a regression in a local build, or under --ort-strict.
    enforced: bool = False

    @property
    def fails(self) -> bool:
        return self.known is None or self.enforced


@dataclass(frozen=True, repr=False)
class Outcome(Value):
    tag = "outcome"

    finding: Finding | None = None
    # Why the runtime cannot run the case.
    unsupported: str | None = None
    warnings: tuple[str, ...] = ()
    # The known bugs that the case met besides `finding`, before or after a cure.
    also: tuple[Finding, ...] = ()
    # What the baseline runtime did wrong, so that the case had to run without it.
    baseline_finding: Finding | None = None
    # What no check could judge, such as the control where the reference lacks an operator.
    unjudged: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        if self.finding:
            return "failed" if self.finding.fails else "known"
        return "unsupported" if self.unsupported else "passed"
