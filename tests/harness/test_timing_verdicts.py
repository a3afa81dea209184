"""From paired times to a verdict. The times are made up, so no clock is read."""

import random

import pytest

from ort_roundtrip.timing import MARGIN, compare_samples

ROUNDS = 36


def compared(ratios):
    """The machine's own speed swings tenfold, which pairing must cancel."""
    baseline = [0.01 * (1 + index % 10) for index in range(len(ratios))]
    return compare_samples(baseline, [b * r for b, r in zip(baseline, ratios, strict=True)])


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [
        (1, "same"),
        (MARGIN * 0.99, "same"),
        (MARGIN * 1.01, "slower"),
        (1.01 / MARGIN, "same"),
        (0.99 / MARGIN, "faster"),
    ],
)
def test_steady_ratio_counts_only_beyond_the_margin(ratio, verdict):
    comparison = compared([ratio] * ROUNDS)
    assert (comparison.ratio, comparison.verdict) == (pytest.approx(ratio), verdict)


def test_interval_that_straddles_the_margin_decides_nothing():
    assert compared([1, 2 * MARGIN] * (ROUNDS // 2)).verdict == "inconclusive"


def test_too_few_rounds_decide_nothing_however_they_agree():
    assert compared([10] * 7).verdict == "inconclusive"


def test_a_few_stalls_raise_no_alarm():
    assert compared([1] * (ROUNDS - 3) + [50] * 3).verdict == "same"


def test_interval_seldom_misses_the_true_ratio_and_is_narrower_than_the_samples():
    rng, misses = random.Random(1), 0
    for _ in range(500):
        ratios = [rng.lognormvariate(0, 0.3) for _ in range(ROUNDS)]
        comparison = compared(ratios)
        assert min(ratios) < comparison.low <= comparison.ratio <= comparison.high < max(ratios)
        misses += not comparison.low <= 1 <= comparison.high
    assert misses <= 5


def test_clock_too_coarse_to_tick_divides_by_nothing():
    assert compare_samples([0.0] * ROUNDS, [0.0] * ROUNDS).ratio == 1
