"""Answers that a release changed on purpose, where `onnx.reference` cannot tell who is right."""

import tomllib
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from ort_roundtrip.checks.run import gets_past, run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.locations import suite_root
from ort_roundtrip.triage.experiments import changed_by
from ort_roundtrip.triage.facts import all_hold, fact_groups, facts_of
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_text
from ort_roundtrip.values.outcome import CONTROL


@dataclass(frozen=True)
class _Change:
    release: str
    why: str
    # As in a ledger: each must hold, and may have alternatives with "or".
    facts: tuple[str, ...]
    # Words of the error, if the release began to refuse such graphs and did not answer otherwise.
    refusal: str = ""
    # Words of the difference, where the facts alone would fit unchanged cases too.
    answer: str = ""
    # Experiments that take the change out of a case. The two runtimes must then agree.
    cure: tuple[str, ...] = ()


@cache
def _changes() -> list[_Change]:
    path = suite_root() / "fixtures" / "changed_on_purpose.toml"
    return [decoded(each, _Change, str(path)) for each in tomllib.loads(read_text(path))["change"]]


def changed_on_purpose(failed: Record) -> str:
    """Return why the two runtimes differ, if a release between them meant it, or else ""."""
    old, new = (Version(r.version.base_version) for r in (failed.runtimes.baseline, failed.runtime))
    failure = failed.failure
    for change in (each for each in _changes() if old < Version(each.release) <= new):
        is_refusal = failed.last.name == CONTROL and change.refusal in failure.message
        is_other_answer = failure.basis == "baseline" and change.answer in failure.message
        is_alike = is_refusal if change.refusal else is_other_answer
        fits = is_alike and all_hold(fact_groups(change.facts), facts_of(failed, ()))
        if fits and (not change.cure or _agree_after(change.cure, failed)):
            return f"changed on purpose in {change.release}: {change.why}"
    return ""


def _agree_after(cure: tuple[str, ...], failed: Record) -> bool:
    case, stages = changed_by(failed.case, cure), len(failed.steps)
    with run_case(case, failed.runtimes, failed.source, stages=stages) as cured:
        return gets_past(cured, failed)
