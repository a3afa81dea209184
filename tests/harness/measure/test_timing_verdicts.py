"""From paired times to a verdict. The times are made up, so no clock is read."""

import random

import pytest

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.measure import timer
from ort_roundtrip.measure.statistics import compare_samples
from ort_roundtrip.measure.timer import Contest, Measurement, Terms, race_one
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.outcome import TIMES

ROUNDS, MARGIN = 36, 1.05


def compared(ratios, comparisons=1):
    """The machine's own speed swings tenfold, which pairing must cancel."""
    baseline = [0.01 * (1 + index % 10) for index in range(len(ratios))]
    candidate = [b * r for b, r in zip(baseline, ratios, strict=True)]
    return compare_samples(baseline, candidate, MARGIN, comparisons)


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
    assert compared([10] * 5).verdict == "inconclusive"


def test_a_few_stalls_raise_no_alarm():
    assert compared([1] * (ROUNDS - 3) + [50] * 3).verdict == "same"


def test_interval_seldom_misses_the_true_ratio_and_is_narrower_than_the_samples():
    rng, misses = random.Random(1), 0
    for _ in range(500):
        ratios = [rng.lognormvariate(0, 0.3) for _ in range(ROUNDS)]
        comparison = compared(ratios, comparisons=10)
        assert min(ratios) < comparison.low <= comparison.ratio <= comparison.high < max(ratios)
        misses += not comparison.low <= 1 <= comparison.high
    assert misses <= 5


def test_clock_too_coarse_to_tick_divides_by_nothing():
    assert compare_samples([0.0] * ROUNDS, [0.0] * ROUNDS, MARGIN).ratio == 1


def test_many_comparisons_ask_for_more_evidence():
    ratios = [2] * 27 + [1] * 9
    assert [compared(ratios, n).verdict for n in (1, 60)] == ["slower", "inconclusive"]


@pytest.fixture
def race(monkeypatch):
    """Race on made-up times: `ratio(pair, metric)`. Return the verdicts and the pairs it took."""

    def run(ratio, against="runtime"):
        pairs = []

        def made_up_pair(measurements, seconds):
            pairs.append(seconds)
            for _ in range(8):
                new = {metric: ratio(len(pairs), metric) for metric in TIMES}
                measurements[0].add(dict.fromkeys(TIMES, 1), new)

        monkeypatch.setattr(timer, "race_one_pair", made_up_pair)
        side = Subject(None, None, Options(), 1)
        measured = race_one(Contest(side, side, against), Terms(0.05))
        return [measured.verdict(metric) for metric in TIMES], len(pairs)

    return run


def test_clear_answer_stops_the_race_early_and_an_unclear_one_at_its_limit(race):
    assert race(lambda pair, metric: 1) == (["same"] * 3, 3)
    assert race(lambda pair, metric: (0.5, 1.5)[pair % 2]) == (["inconclusive"] * 3, 8)


def test_unclear_run_that_looks_slower_gets_twice_the_pairs(race):
    assert race(lambda pair, metric: 1 + pair % 2) == (["inconclusive"] * 3, 16)


@pytest.mark.parametrize(("ratios", "is_careful"), [([2, 2, 1], True), ([1, 1, 2], False)])
def test_only_a_run_that_looks_slower_is_timed_with_more_care(ratios, is_careful):
    samples = {"run": [(1, ratio) for ratio in ratios * 8]}
    measured = Measurement(Contest(None, None, "runtime"), Terms(0.05), samples)
    assert measured.needs_care == is_careful


def test_slower_stands_only_if_new_processes_show_it_too(race):
    assert race(lambda pair, metric: 2) == (["slower"] * 3, 6)
    assert race(lambda pair, metric: 2 if pair <= 3 else 1) == (["same"] * 3, 6)


def test_work_that_a_step_moves_from_the_load_to_the_first_run_is_no_slowdown(race):
    moved = {"load": 0.5, "first-run": 1.5, "run": 1}
    assert race(lambda pair, metric: moved[metric], "step")[0][1] == "same"
    assert race(lambda pair, metric: moved[metric])[0][1] == "slower"
