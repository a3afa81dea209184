"""A first draft of a ledger entry, from a diagnosed finding."""

import re
from collections.abc import Sequence
from typing import Any

import tomlkit

from ort_roundtrip.triage.experiments import EXPERIMENTS
from ort_roundtrip.triage.ledger import ANY
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Recipe
from ort_roundtrip.values.outcome import CONTROL, TIMES, Cost, Finding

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
    entry = {
        "id": _id_of(title),
        "title": title,
        "releases": releases,
        "stages": _stages(finding),
        "symptoms": [finding.symptom],
        "message": _message(finding),
        "facts": list(dict.fromkeys(facts)),
        "cure": cure,
    }
    return {key: value for key, value in entry.items() if value}


def draft_cost_entry(cost: Cost, title: str, releases: str, processor: str) -> dict[str, Any]:
    blame = (*cost.blames, ANY)[0]
    growth = tomlkit.inline_table()
    growth.update(cost.growth)
    entry = {
        "id": _id_of(f"{blame} {cost.metric}"),
        "title": title,
        "releases": releases,
        "against": cost.against,
        "blames": blame,
        "facts": list(cost.needs),
        "growth": growth,
        "processor": cost.metric in TIMES and processor,
    }
    return {key: value for key, value in entry.items() if value}


def _id_of(title: str) -> str:
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", title)
    return "-".join(words).lower()[:_LONGEST_ID].rstrip("-")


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
    return re.sub(r"\\([ -])", r"\1", re.escape(max(finding.steady_words, key=len).strip(" .,:")))
