"""Which tests a command line selects."""

import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
MARKED = """\
import pytest

def test_plain(): pass

@pytest.mark.large
def test_large(): pass

@pytest.mark.planted
def test_planted(): pass
"""


def collected(ran):
    assert ran.code == 0, ran.output
    return [line for line in ran.output.splitlines() if "::" in line]


def test_keyword_selects_the_whole_suite_and_nothing_else(shell):
    # With the opt-in tests too, as one of those could have the word in its name.
    everything = ("--collect-only", "-q", "-m", "large or planted or not large")
    by_keyword = collected(shell.pytest(*everything, "-k", "external", cwd=CHECKOUT))
    assert by_keyword == collected(shell.pytest(*everything, "tests/external", cwd=CHECKOUT))
    files = {path.relative_to(CHECKOUT) for path in CHECKOUT.glob("tests/external/test_*.py")}
    # The search is collected only with --ort-explore, and the devices' tests only on a device.
    assert {Path(test.partition("::")[0]).name for test in by_keyword} == {
        path.name for path in files
    } - {"test_search.py", "test_devices.py"}


def test_header_counts_the_tests_that_will_run(shell):
    ran = shell.pytest("--collect-only", "tests/external", cwd=CHECKOUT)
    assert f" / {ran.output.count('<Function ')} selected" in ran.output


@pytest.mark.parametrize(
    ("expression", "names"), [("not network", ["test_plain"]), ("large", ["test_large"])]
)
@pytest.mark.slow
def test_slow_tests_run_only_if_named(shell, expression, names):
    (shell.folder / "test_marked.py").write_text(MARKED)
    config = ("-c", CHECKOUT / "pyproject.toml", "-p", "ort_roundtrip.plugin.shipped.collection")
    ran = shell.pytest(*config, "--collect-only", "-q", "-m", expression, "test_marked.py")
    assert [test.rpartition("::")[2] for test in collected(ran)] == names


def test_command_without_a_subcommand_lists_them(shell):
    shell.run(sys.executable, "-m", "ort_roundtrip", "rnu").assert_refused("replay", "bisect")
