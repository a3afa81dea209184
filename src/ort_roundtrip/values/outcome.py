"""What a round trip came to."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ort_roundtrip.values.base import Value
from ort_roundtrip.values.messages import steady_words

Symptom = Literal[
    "crash", "hang", "error", "wrong-value", "wrong-shape", "bad-layout", "slower", "larger"
]
Status = Literal["passed", "failed", "known", "old", "unsupported"]
# What a cost is compared with: the model before its last step, or the baseline runtime.
Against = Literal["step", "runtime"]

# The stages that are no step of a case. The untouched model runs first with the optimizer off,
# and then with the case's options. Stored files call that second run "baseline".
CONTROL, OPTIMIZED = "control", "baseline"
# The stopwatch's races, and what the cost sweep finds.
TIMING, COST = "timing", "cost"
# The metrics of a cost.
TIMES = ("load", "first-run", "run")
MEMORY = ("load-memory", "run-memory")
SAVED = ("saved-bytes", "nodes")
SIZES = (*MEMORY, *SAVED)


@dataclass(frozen=True, repr=False)
class Cost(Value):
    """One metric of a case, and what it is compared with."""

    tag = "cost"
    against: Against
    metric: str
    # The operators or passes at fault, or "any" for what most operators show alike.
    blames: tuple[str, ...] = ()
    # The largest ratio that counted as the same, and the least that this one has been shown to be.
    margin: float = 1.0
    least_ratio: float = 1.0
    # The size on the other side. A time holds only on one machine, and is not kept.
    baseline_value: int | None = None
    # For a ledger entry: the largest ratio of each metric, and the facts that all its cases had.
    growth: tuple[tuple[str, float], ...] = ()
    needs: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Finding(Value):
    tag = "finding"
    # CONTROL, OPTIMIZED, TIMING, COST, or the tag of a step.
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
    # The optimizer's passes or rules that cure it when turned off, or that no longer fire.
    passes: tuple[str, ...] = ()
    # The other experiments that cure it, such as "inline-weights".
    cures: tuple[str, ...] = ()
    # The types of the nodes in the smallest model that has it.
    operators: tuple[str, ...] = ()
    # The baseline runtime gets this case right.
    regression: bool = False
    # Though it is known, it fails the run: a regression in a local build, or under --ort-strict.
    enforced: bool = False
    # The baseline runtime fails on this case too, so it does not fail the run.
    old: bool = False
    cost: Cost | None = None

    @property
    def fails(self) -> bool:
        return not self.old and (self.known is None or self.enforced)

    @cached_property
    def signature(self) -> tuple[str, str]:
        """The symptom and the message, without what changes from case to case.

        Two failures are the same fault only if these are equal. The stage is left out, because
        every step that loads a model meets the same faults.
        """
        if self.cost:
            return self.symptom, f"{self.cost.against} {self.cost.metric}"
        if self.symptom in ("hang", "wrong-value"):
            return self.symptom, ""
        pattern = re.sub(r"#[#\s,]*", "#", "#".join(self.steady_words))[:400]
        blamed = [fact for fact in self.facts if fact in ("blamed-external", "blamed-shape-input")]
        return self.symptom, " ".join([pattern, *blamed])

    @property
    def steady_words(self) -> list[str]:
        """The runs of the message that lie between its names and its numbers."""
        return steady_words(
            self.message if self.symptom == "error" else self.message.split("\n")[0]
        )


@dataclass(frozen=True, repr=False)
class Outcome(Value):
    tag = "outcome"
    finding: Finding | None = None
    # Why the runtime cannot run the case.
    unsupported: str | None = None
    warnings: tuple[str, ...] = ()
    # The known and old faults that the case met besides `finding`, before or after a cure.
    also: tuple[Finding, ...] = ()
    # What the baseline runtime does wrong with the untouched model, and this runtime gets right.
    baseline_finding: Finding | None = None
    # What no check could judge, such as the control where the reference lacks an operator.
    unjudged: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        if self.finding:
            return "failed" if self.finding.fails else "old" if self.finding.old else "known"
        return "unsupported" if self.unsupported else "passed"
