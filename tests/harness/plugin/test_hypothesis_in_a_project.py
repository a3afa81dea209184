"""Hypothesis's decorators, profiles and database, in a user's own project."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

TESTS = """\
from pathlib import Path
from hypothesis import example, given, reproduce_failure, seed, strategies as st
from ort_roundtrip import Externalize, Recipe

def log(name, value):
    with open(name + ".log", "a") as stream:
        print(value, file=stream)

def check(roundtrip, threshold):
    roundtrip(Recipe()).externalize(Externalize(threshold=threshold)).assert_matches_baseline()

@given(spare=st.integers(0, 8000))
def test_drawn(roundtrip, spare):
    log("drawn", spare)
    check(roundtrip, 8000 - spare)

@example(threshold=17)
@given(threshold=st.just(8000))
def test_explicit(roundtrip, threshold):
    check(roundtrip, threshold)

@seed(5)
@given(number=st.integers(0, 99))
def test_own_seed(roundtrip, number):
    log("own", number)

@given(number=st.integers(0, 99))
def test_no_seed(roundtrip, number):
    log("none", number)
"""
AGAIN = """
{decorator}
@given(spare=st.integers(0, 8000))
def test_again(roundtrip, spare):
    log("again", spare)
    check(roundtrip, 8000 - spare)
"""


@pytest.fixture(scope="module")
def run(module_shell, plant, off_by_one):
    """`run(source, *words)` gives the run, and the examples of each test."""
    python, folder = plant(off_by_one), module_shell.folder

    def run(source, *words):
        for path in folder.glob("*.log"):
            path.unlink()
        (folder / "test_mine.py").write_text(source)
        junit = f"--junitxml={folder / 'junit.xml'}"
        ran = module_shell.pytest(f"--ort={python}", "--hypothesis-profile=quick", junit, *words)
        assert ran.code == 1, ran.output
        drawn = {p.stem: list(map(int, p.read_text().split())) for p in folder.glob("*.log")}
        return ran, drawn, ElementTree.parse(folder / "junit.xml")

    return run


@pytest.fixture(scope="module")
def runs(run):
    first = run(TESTS)
    decorator = re.search(r"@reproduce_failure\(.*?\)", first[0].output)[0]
    return first, run(TESTS + AGAIN.format(decorator=decorator), "-n", "1", "--ort-seed=2")


def drawn_with(number):
    numbers = []

    @seed(number)
    @settings(settings.get_profile("quick"))
    @given(st.integers(0, 99))
    def collect(each):
        numbers.append(each)

    collect()
    return numbers


def test_failure_shows_its_example_and_no_plumbing(runs):
    for ran, drawn, _ in runs:
        assert f"spare={drawn['drawn'][-1]}," in ran.output
        assert "threshold=17," in ran.output
        assert "differs at index" in ran.output
        assert "RoundtripFailed" not in ran.output


def test_attempts_to_shrink_are_not_counted_as_failed_cases(runs):
    ran, drawn, _ = runs[0]
    assert len(drawn["drawn"]) > 10
    assert ran.report["cases"]["failed"] == 2


def test_next_run_starts_from_the_saved_example(runs):
    (_, first, _), (_, second, _) = runs
    assert second["drawn"][0] == first["drawn"][-1]


def test_reproduce_failure_runs_that_example_alone(runs):
    (_, first, _), (ran, second, _) = runs
    assert second["again"] == first["drawn"][-1:]
    assert "FAILED test_mine.py::test_again" in ran.output


def test_own_seed_wins_and_the_option_decides_the_rest(runs):
    (_, first, _), (_, second, _) = runs
    assert first["own"] == second["own"] == drawn_with(5)
    assert first["none"] != second["none"]
    assert len(first["none"]) == 10


def test_junit_has_one_failure_for_a_finding_that_several_tests_met(runs):
    for ran, _, junit in runs:
        assert len(ran.new_findings) == len(junit.findall(".//failure")) == 1
        assert junit.find("testsuite").get("failures") == "1"


@pytest.mark.slow
def test_hypothesis_seed_takes_the_place_of_ours(run):
    _, drawn, _ = run(TESTS, "--hypothesis-seed=7", "-k", "seed or explicit")
    assert (drawn["none"], drawn["own"]) == (drawn_with(7), drawn_with(5))
