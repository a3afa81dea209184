"""The ledger's costs: draft an entry from a bundle, and measure an entry's pinned case."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from itertools import takewhile
from typing import Any

from packaging.version import Version

from ort_roundtrip.costs.bench import MISHAPS, open_bench
from ort_roundtrip.costs.gauge import TIMES
from ort_roundtrip.costs.screen import look
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.engine.record import COST, Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.draft import title_of
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.drafting import releases_around
from ort_roundtrip.triage.known_costs import KnownCost
from ort_roundtrip.triage.triggers import listed
from ort_roundtrip.values.files import read_case
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.cost_findings import LEAST_MARGIN, facts_of_cost, retried
from ort_roundtrip.workflows.run import Run

Say = Callable[[str], None]

_STATES = {True: "bad", False: "good", None: "cannot tell"}


def draft_cost(bundle: Bundle, seen: Version, timeout: float | None, say: Say) -> dict[str, Any]:
    facts = facts_of_cost(bundle.finding)
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", f"{facts['blames']} {facts['metric']}")
    entry = {
        "id": "-".join(words).lower(),
        "title": title_of(bundle.case, bundle.finding),
        "releases": _releases(bundle, seen, timeout, say),
        "against": facts["against"],
        "blames": facts["blames"],
        "facts": facts["needs"] and facts["needs"].split(", "),
        "growth": {
            name: float(ratio) for name, ratio in re.findall(r"(\S+):(\S+)", facts["growth"])
        },
        "processor": facts["metric"] in TIMES and bundle.processor,
    }
    return {key: value for key, value in entry.items() if value}


def _releases(bundle: Bundle, seen: Version, timeout: float | None, say: Say) -> str:
    facts, good = facts_of_cost(bundle.finding), Version(bundle.baseline or str(seen))
    is_of_a_step = facts["against"] == "step"
    workload = Workload(bundle.case, (facts["metric"],), "step" if is_of_a_step else "runtime")

    def has_it(version: Version) -> bool:
        if not is_of_a_step and (version <= good < seen or seen < good <= version):
            return False
        is_bad = _has_grown(workload, str(version), str(good), timeout)
        say(f"{version}: {_STATES[is_bad]}")
        return bool(is_bad)

    try:
        if seen in RELEASES and good in RELEASES and has_it(seen):
            return releases_around(seen, has_it)
    except InputError as error:
        say(f"warning: other releases could not be tried: {str(error).splitlines()[0]}")
    return f"=={seen}"


def _has_grown(
    workload: Workload, spec: str | None, baseline_spec: str, timeout: float | None
) -> bool | None:
    """Return whether an unconfirmed measurement exceeds the margin, or None if there is none."""
    with ExitStack() as stack:
        runtime = baseline = stack.enter_context(open_runtime(spec))
        if workload.against == "runtime":
            baseline = stack.enter_context(open_runtime(baseline_spec))
        bench = stack.enter_context(open_bench(Runtimes(runtime, baseline, timeout)))
        try:
            readings = look(bench, workload, workload.metrics, LEAST_MARGIN, fewest_tries=3)
        except MISHAPS:
            return None
    if any(each.has_grown(LEAST_MARGIN) for each in readings):
        return True
    # A save that fails raises nothing, and only leaves its metrics out.
    return False if {each.metric for each in readings} >= set(workload.metrics) else None


def require_cost_gone(entry: KnownCost, spec: str | None, timeout: float | None, say: Say) -> None:
    """Refuse unless the pinned case costs no more than on the release before the entry's first."""
    before = list(takewhile(lambda release: not entry.is_in_release(release), RELEASES))
    if not entry.pinned_case.is_file() or not (before or entry.table.against == "step"):
        say("warning: there is no pinned case, or no release before it, so the fix was not tested")
        return
    workload = Workload(read_case(entry.pinned_case), tuple(entry.growth), entry.table.against)
    has_grown = _has_grown(workload, spec, str(max(before, default="")), timeout)
    if has_grown is not False:
        state = "is still dearer" if has_grown else "crashes or fails, so it cannot be measured"
        raise InputError(
            f"{entry.id} stays: its pinned case {state}. "
            "Name the runtime that has the fix with --ort."
        )


def pinned_costs(run: Run) -> list[KnownCost]:
    """Return the known costs that should show between the run's two runtimes."""
    runtimes = run.runtimes
    return [
        cost
        for cost in run.ledger.costs
        if cost.lies_between(runtimes.baseline.version, runtimes.runtime.version)
        and cost.table.against == "runtime"
        and runtimes.runtime.provider.is_cpu
        and cost.pinned_case.is_file()
    ]


def check_pinned(run: Run, entry: KnownCost) -> tuple[Outcome, str]:
    """Return the pinned case's outcome and, if that fails the run, the finding's story."""
    case, table = read_case(entry.pinned_case), entry.table
    facts = {
        "against": table.against,
        "metric": next(iter(table.growth)),
        "blames": listed(table.blames)[0],
    }
    sought = Finding(COST, "larger", "", facts=tuple(f"{k}={v}" for k, v in facts.items()))
    with retried(run, case, None, sought) as verdict:
        outcome = verdict.outcome
        run.report.cases[outcome.status] += 1
        if not outcome.finding or not verdict.failed:
            return outcome, ""
        row = run.findings.count(outcome.finding, "pinned", f"{entry.id} is worse")
        if not outcome.finding.fails:
            return outcome, ""
        if row["bundle"] is None:
            run.findings.bundle(row, verdict.failed, outcome.finding)
        return outcome, run.findings.story(case, outcome.finding, row)
