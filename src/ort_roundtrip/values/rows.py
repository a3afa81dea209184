"""The rows of a report. docs/formats.md describes each key."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ort_roundtrip.text import amount_text

Count = Annotated[int, Meta(ge=0)]
Origin = Literal["generated", "pinned", "model"]


class Build(msgspec.Struct, frozen=True, omit_defaults=True):
    distribution: str
    version: str
    provider: str
    # What tells it from other builds of that version.
    label: str = ""

    @property
    def name(self) -> str:
        return f"{self.version} ({self.label})" if self.label else self.version

    def __str__(self) -> str:
        return f"{self.distribution} {self.name}"


class FindingRow(msgspec.Struct):
    """One cause, with the number of cases that met it."""

    stage: str
    symptom: str
    message: str
    origin: str = "generated"
    known: str | None = None
    title: str | None = None
    passes: list[str] = []
    cures: list[str] = []
    operators: list[str] = []
    regression: bool = False
    old: bool = False
    # The first reports have no such key, and there a finding fails unless it is known.
    fails: bool | None = None
    bundle: str | None = None
    repeats: bool | None = None
    shrunk: bool | None = None
    script_fails: bool | None = None
    case: str | None = None
    replay_options: list[str] = []
    explanation: list[str] = []
    cause: str = ""
    count: Count = 1

    def __post_init__(self) -> None:
        self.cause = self.cause or self.known or f"{self.symptom} {self.message}"
        if self.fails is None:
            self.fails = self.known is None

    @property
    def gravity(self) -> tuple[bool, bool, bool, int]:
        return bool(self.fails), bool(self.bundle), self.regression, -len(self.operators)


class _Ratio(msgspec.Struct):
    name: str
    against: str
    metric: str
    verdict: str
    ratio: float

    def _sentence(self, interval: str, new: float, old: float) -> str:
        """Put the row into words. The subject can have a long name, so it comes last."""
        amounts = f"{amount_text(self.metric, new)} against {amount_text(self.metric, old)}"
        basis = "before the step" if self.against == "step" else "on the baseline"
        return f"{self.metric} x{self.ratio:.2f}{interval}, {amounts} {basis}: {self.name}"


class TimingRow(_Ratio):
    low: float
    high: float
    margin: float | None = None
    rounds: Count = 0
    seconds: float = 0.0
    baseline_seconds: float = 0.0
    peak_bytes: Count = 0
    baseline_peak_bytes: Count = 0
    sweep: bool = False

    @property
    def amounts(self) -> tuple[float, float]:
        return self.seconds, self.baseline_seconds

    def __str__(self) -> str:
        return self._sentence(f" ({self.low:.2f} to {self.high:.2f})", *self.amounts)


class SizeRow(_Ratio):
    value: Count
    baseline_value: Count

    @property
    def amounts(self) -> tuple[float, float]:
        return self.value, self.baseline_value

    def __str__(self) -> str:
        return self._sentence("", *self.amounts)


class LayerRow(msgspec.Struct):
    """A region of the second model of a `compare`, with the error that it adds."""

    nodes: list[str]
    error: float
    # Its place among the regions, from the inputs on.
    depth: Count = 0
    # It adds far more than the other regions do.
    stands_out: bool = False


class SweepRow(msgspec.Struct):
    """What a cost sweep between two runtimes covered."""

    processor: str
    workloads: Count
    kernels: list[str]
    unmeasured_kernels: list[str]
