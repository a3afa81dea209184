"""Whatever the optimizer does to a graph, it gives the answers that it gave with the optimizer off.

Each file in models/patterns sets off one rewrite. Its mutants are near misses of that rewrite.
"""

import pytest

from ort_roundtrip import Externalize

pytestmark = pytest.mark.only_on("cpu", "webgpu")


@pytest.mark.only_on("cpu")
def test_rewrite_survives_fixing_and_saving(roundtrip, pattern_case):
    trip = roundtrip(pattern_case).externalize(Externalize(threshold=0))
    trip.fix_shapes().save().reload().assert_matches_baseline()


def test_near_misses_are_rewritten_rightly_or_left_alone(near_misses):
    near_misses()
