"""Bisection's search, with a probe that only pretends to run a release."""

import math
from itertools import pairwise

import pytest
from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.triage.releases import bisect

OLDEST, NEWEST = RELEASES[0], RELEASES[-1]


@pytest.mark.parametrize("is_fix", [False, True], ids=["regression", "fix"])
def test_change_is_found_wherever_it_lies_in_few_probes(is_fix):
    for last, first in pairwise(RELEASES):
        asked = []

        def is_bad(release, first=first, asked=asked):
            asked.append(release)
            return (release >= first) != is_fix

        change = bisect(is_bad, *((NEWEST, OLDEST) if is_fix else (OLDEST, NEWEST)))
        assert (change.last, change.first, change.skipped) == (last, first, ())
        assert str(change) == f"first {'fixed' if is_fix else 'bad'} release: {first}"
        assert len(asked) <= 2 + math.ceil(math.log2(len(RELEASES)))


def test_release_that_cannot_tell_is_named_only_if_it_could_be_the_answer():
    mute = {RELEASES[9], RELEASES[15]}
    change = bisect(lambda r: None if r in mute else r >= RELEASES[9], OLDEST, NEWEST)
    assert (change.last, change.skipped, change.first) == (
        RELEASES[8],
        (RELEASES[9],),
        RELEASES[10],
    )


def test_end_may_be_newer_than_any_listed_release():
    assert bisect(lambda release: release > NEWEST, OLDEST, Version("9.0")).first == Version("9.0")


@pytest.mark.parametrize(
    ("answer", "message"),
    [(True, "--good=.* has the fault"), (False, "--bad=.* does not have"), (None, "cannot tell")],
)
def test_ends_are_checked_not_believed(answer, message):
    with pytest.raises(InputError, match=message):
        bisect(lambda _: answer, OLDEST, NEWEST)
