"""A first draft of a ledger entry, from a diagnosed finding."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from packaging.version import Version

from ort_roundtrip.engine.record import CONTROL
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.triage.causes import steady_words
from ort_roundtrip.triage.experiments import EXPERIMENTS
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Recipe
from ort_roundtrip.values.outcome import Finding

# Each of these cures many faults, so any other says more.
_BROAD = ("inline-weights", "session-save", "our-writer", "optimizer-off")
_LOADING = ("reload", "save", "compile")
_MOST_OPERATORS = 8
_LONGEST_ID = 60


def draft_entry(case: Case, finding: Finding, title: str, releases: str) -> dict[str, Any]:
    cure = _cure(finding)
    suits = EXPERIMENTS[cure.split()[0]].suits
    facts = [*([suits] if suits else []), *(f"config={key}" for key, _ in case.options.config)]
    # The plainest model is what is left when any model will do.
    if case.model != Recipe() and len(finding.operators) <= _MOST_OPERATORS:
        facts += [f"op={operator}" for operator in finding.operators]
    steps = case.steps[: finding.steps_begun]
    if not isinstance(case.model, ModelFile):
        facts += [f"step={step.tag}" for step in steps if step.tag not in ("reload", "externalize")]
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", title)
    entry = {
        "id": "-".join(words).lower()[:_LONGEST_ID].rstrip("-"),
        "title": title,
        "releases": releases,
        "stages": _stages(finding),
        "symptoms": [finding.symptom],
        "message": _message(finding),
        "facts": list(dict.fromkeys(facts)),
        "cure": cure,
    }
    return {key: value for key, value in entry.items() if value}


def _cure(finding: Finding) -> str:
    if finding.passes:
        return " ".join(["disable", *finding.passes])
    ranked = sorted(finding.cures, key=lambda cure: _BROAD.index(cure) if cure in _BROAD else -1)
    return ranked[0] if ranked else " ".join(["cut", *finding.operators])


def _stages(finding: Finding) -> Sequence[str]:
    """A fault of the optimizer can show in any."""
    if finding.passes:
        return []
    is_of_loading = finding.stage in _LOADING and finding.symptom in ("error", "crash")
    return list(_LOADING) if is_of_loading else [finding.stage or CONTROL]


def _message(finding: Finding) -> str:
    if finding.symptom == "crash":
        return "".join(re.findall(r"SIG[A-Z]+", finding.message)[:1])
    if finding.symptom not in ("error", "bad-layout"):
        return ""
    return re.sub(r"\\([ -])", r"\1", re.escape(max(steady_words(finding), key=len).strip(" .,:")))


def releases_around(seen: Version, has_it: Callable[[Version], bool]) -> str:
    """The unbroken range of releases with a fault that `seen` has. It halves, and does not scan."""

    def last_with_it(outwards: Sequence[Version]) -> int:
        """Its index, or -1."""
        low, high = -1, len(outwards)
        # The far end first, as most faults are old or still there.
        while high - low > 1:
            middle = high - 1 if high == len(outwards) else (low + high) // 2
            low, high = (middle, high) if has_it(outwards[middle]) else (low, middle)
        return low

    older = [release for release in reversed(RELEASES) if release < seen]
    newer = [release for release in RELEASES if release > seen]
    first = [seen, *older][last_with_it(older) + 1]
    fixed = newer[last_with_it(newer) + 1 :][:1]
    return ",".join([f">={first}", *(f"<{release}" for release in fixed)])
