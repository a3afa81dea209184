"""The keys that a stored report.json and coverage.json must have, and their types.

A key that is not listed passes as it is, so that a later release may add some.
"""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

Count = Annotated[int, Meta(ge=0)]


class StoredRuntime(TypedDict):
    distribution: str
    version: str
    provider: str


class StoredFinding(TypedDict):
    stage: str
    symptom: str
    message: str
    cause: NotRequired[str]
    count: NotRequired[Count]
    known: NotRequired[str | None]
    bundle: NotRequired[str | None]
    title: NotRequired[str | None]
    case: NotRequired[str | None]
    repeats: NotRequired[bool | None]
    explanation: NotRequired[list[str]]
    replay_options: NotRequired[list[str]]
    passes: NotRequired[list[str]]
    operators: NotRequired[list[str]]
    regression: NotRequired[bool]
    fails: NotRequired[bool]


class StoredTiming(TypedDict):
    name: str
    against: str
    metric: str
    verdict: str
    ratio: float
    low: float
    high: float
    margin: NotRequired[float]
    seconds: NotRequired[float]
    baseline_seconds: NotRequired[float]
    peak_bytes: NotRequired[int]
    baseline_peak_bytes: NotRequired[int]


class StoredCost(TypedDict):
    name: str
    against: str
    metric: str
    verdict: str
    value: Count
    baseline_value: Count
    ratio: float


class StoredSweep(TypedDict):
    processor: str
    workloads: Count
    kernels: list[str]
    unmeasured_kernels: list[str]


class StoredReport(TypedDict):
    seed: int
    runtime: StoredRuntime
    cases: dict[str, Count]
    findings: list[StoredFinding]
    baseline: NotRequired[StoredRuntime | None]
    system: NotRequired[str | None]
    search_seconds: NotRequired[float]
    unsupported: NotRequired[dict[str, Count]]
    timings: NotRequired[list[StoredTiming]]
    costs: NotRequired[list[StoredCost]]
    sweep: NotRequired[StoredSweep | None]
    fixed_here: NotRequired[list[str]]
    warnings: NotRequired[list[str]]
    unjudged: NotRequired[dict[str, Count]]
    nodes_run: NotRequired[dict[str, Count]]
    failed_tests: NotRequired[list[str]]
    interrupted: NotRequired[bool]
    coverage: NotRequired[dict[str, Count]]
    reach: NotRequired[dict[str, list[str]]]


class StoredCoverage(TypedDict):
    met: dict[str, Annotated[str, Meta(pattern="^[01]*$")]]
