"""An operator's answer depends neither on how its model is stored and run, nor on the build.

Each file in models/operators is a table of the ways to call some operators. See docs/operators.md.
"""

import pytest

pytestmark = pytest.mark.only_on("cpu")


def test_answers_survive_the_round_trip(single_operators):
    single_operators()
