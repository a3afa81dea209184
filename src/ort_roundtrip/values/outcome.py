"""What a round trip came to."""

from dataclasses import dataclass
from typing import Literal

from ort_roundtrip.values.base import Value

Symptom = Literal["crash", "hang", "error", "wrong-value", "wrong-shape", "bad-layout", "slower"]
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
    # What was true of the files in play, for the ledger's triggers.
    facts: tuple[str, ...] = ()
    # The id of the ledger entry that matches.
    known: str | None = None


@dataclass(frozen=True, repr=False)
class Outcome(Value):
    tag = "outcome"

    finding: Finding | None = None
    # Why the runtime cannot run the case.
    unsupported: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        if self.finding:
            return "known" if self.finding.known else "failed"
        return "unsupported" if self.unsupported else "passed"
