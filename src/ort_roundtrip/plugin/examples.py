"""Round trips under Hypothesis: a test's seed, and what follows a failing example.

Hypothesis has no public way to do either, which is why pyproject.toml bounds its version.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import hypothesis
import pytest
from hypothesis.control import current_build_context
from hypothesis.errors import StopTest

from ort_roundtrip.triage.causes import is_same_fault
from ort_roundtrip.triage.investigation import FOLLOW_UP_SECONDS
from ort_roundtrip.triage.run import Checked, Run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.rows import Origin

# Hypothesis would take up to five minutes, and the finding has its smallest case already.
_SHRINK_SECONDS = 3.0


@contextmanager
def seeded(test: Any, seed: int, config: pytest.Config) -> Iterator[None]:
    """Seed a test that has no seed of the user's. `hypothesis.seed` would turn its database off."""
    own = getattr(test, "_hypothesis_internal_use_seed", None)
    if own is None and config.getoption("hypothesis_seed", None) is None:
        test._hypothesis_internal_use_seed = seed
    try:
        yield
    finally:
        test._hypothesis_internal_use_seed = own


def allow_for_a_worker(test: Any, config: pytest.Config) -> None:
    """Drop two defaults: starting a worker takes over 200 ms, and ORT's lines cannot be traced."""
    given = test._hypothesis_internal_use_settings
    has_default_deadline = given.deadline == hypothesis.settings.get_profile("default").deadline
    explains = config.getoption("hypothesis_explain", False)
    test._hypothesis_internal_use_settings = hypothesis.settings(
        given,
        deadline=None if has_default_deadline else given.deadline,
        phases=[phase for phase in given.phases if explains or phase != hypothesis.Phase.explain],
    )


class Examples:
    """One test's round trips. Once a finding has failed an example, the rest only shrink it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._example: Any = None
        self._was_final = False
        # The running example's, by its choices so far, the number of the call, and the case.
        self._answers: dict[tuple[str, int, Case], Checked] = {}
        # Hypothesis runs a failing example again, and calls the test flaky if it then passes.
        self._failing: dict[tuple[str, int, Case], Checked] = {}
        self._first: Checked | None = None
        self._shrink_until = 0.0

    def check(self, case: Case, origin: Origin | None, is_strict: bool) -> Checked:
        if not hypothesis.currently_in_test_context():
            return self._run.check(case, origin, is_strict)
        context = current_build_context()
        if context.data.frozen:
            # A state machine's teardown runs even for an example that Hypothesis has given up.
            raise StopTest(context.data.testcounter)
        if context.data is not self._example:
            self._end_example()
            if self._was_final and not context.is_final:
                # The test has called another function that is under @given.
                self._first, self._failing = None, {}
            self._example, self._was_final = context.data, context.is_final
        key = repr(context.data.choices), len(self._answers), case
        if key in self._failing:
            checked = self._failing[key]
        elif self._first and not context.is_final:
            checked = self._shrinking(case, self._first)
        else:
            checked = self._run.check(case, origin, is_strict)
        self._answers[key] = checked
        return checked

    def _end_example(self) -> None:
        answers, self._answers = self._answers, {}
        found = [checked for checked in answers.values() if checked.group]
        # A test may catch a finding, and pass.
        if found and self._example and self._example.interesting_origin:
            self._failing |= answers
            if self._first is None:
                investigator = self._run.investigator
                seconds = _SHRINK_SECONDS * (investigator.seconds_left > FOLLOW_UP_SECONDS / 2)
                investigator.seconds_left -= seconds
                self._first, self._shrink_until = found[-1], time.monotonic() + seconds

    def _shrinking(self, case: Case, first: Checked) -> Checked:
        """Like the attempts of our own shrinker, these are not counted, and keep to one fault."""
        hypothesis.assume(time.monotonic() < self._shrink_until)
        outcome = replace(self._run.triage, insists=False).outcome(case)
        if first.outcome.finding and is_same_fault(outcome.finding, first.outcome.finding):
            return first
        hypothesis.assume(outcome.status != "failed")
        return Checked(outcome)
