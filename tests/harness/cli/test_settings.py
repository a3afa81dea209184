"""The options that pytest and the commands share."""

from argparse import ArgumentParser

import pytest

from ort_roundtrip.settings import GATE_SEED, Settings, add_options, with_values_joined


def parsed(*words):
    parser = ArgumentParser()
    add_options(parser.add_argument)
    return Settings.from_arguments(parser.parse_args(words))


def test_seed_of_zero_is_not_taken_for_none():
    assert (parsed().seed, parsed("--ort-seed=0").seed) == (GATE_SEED, 0)


def test_focus_repeats_and_strict_takes_no_value():
    words = ["--ort-focus", "Gemm", "--ort-strict", "tests", "--ort-focus=shapes"]
    assert "tests" in with_values_joined(words)
    words.remove("tests")
    assert (parsed(*words).focus, parsed(*words).strict) == (("Gemm", "shapes"), True)
    assert (parsed().focus, parsed().strict) == ((), False)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--ort-baseline=", "the value is empty"),
        ("--ort-seed=-1", "not a whole number"),
        ("--ort-explore=0", "seconds above 0"),
        ("--ort-explore=2m", "seconds above 0"),
        ("--ort-timeout=nan", "seconds above 0"),
    ],
)
def test_bad_value_is_a_usage_error(word, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(word)
    assert message in capsys.readouterr().err
