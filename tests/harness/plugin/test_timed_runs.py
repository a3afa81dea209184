"""Timings in the suite: a slowdown fails it, whatever pytest-benchmark is doing.

The planted slowdowns are many times over, so a busy machine cannot change a verdict.
"""

import json
import sys

import pytest

ONE_RACE = ("-k", "test_timings and against_inline and 4-bit-token")
SLOW_WITH_A_DATA_FILE = """
    def on_run(session, outputs):
        time.sleep(0.004 if session.has_data_file else 0)
"""


@pytest.fixture(scope="module")
def slow(plant):
    return plant(SLOW_WITH_A_DATA_FILE)


def verdict(ran, metric):
    (row,) = (row for row in ran.report["timings"] if row["metric"] == metric)
    return row["verdict"]


def test_slower_runtime_fails_under_xdist(plant, shell):
    python = plant("def on_run(session, outputs): time.sleep(0.004)")
    runtimes = (f"--ort={python}", f"--ort-baseline={sys.executable}")
    ran = shell.command("run", *runtimes, "-n", "1", "-k", "against_baseline and 4-bit-token")
    assert (ran.code, verdict(ran, "run")) == (1, "slower"), ran.output


@pytest.mark.slow
@pytest.mark.parametrize(("broken", "code"), [("--ort", 1), ("--ort-baseline", 0)])
def test_fault_in_repeated_runs_fails_only_the_build_that_brings_it(plant, shell, broken, code):
    python = plant("""
        def on_run(session, outputs):
            session.runs = getattr(session, "runs", 0) + 1
            assert session.runs < 6
    """)
    runtimes = {"--ort": sys.executable, "--ort-baseline": sys.executable, broken: python}
    flags = [f"{flag}={path}" for flag, path in runtimes.items()]
    ran = shell.command("run", *flags, "-k", "against_baseline and 4-bit-token and load")
    assert (ran.code, "error while timing" in ran.output) == (code, bool(code)), ran.output


@pytest.mark.slow
def test_slower_step_fails_with_benchmarks_off_and_has_a_bundle_that_shows_it(slow, shell):
    ran = shell.command("run", f"--ort={slow}", "--benchmark-disable", *ONE_RACE)
    assert (ran.code, verdict(ran, "run")) == (1, "slower"), ran.output
    (finding,) = (row for row in ran.new_findings if row["message"].startswith("run x"))
    bundle = ran.out / finding["bundle"]
    assert "AssertionError: run has grown" in shell.run(slow, bundle / "reproduce.py").output
    assert shell.command("replay", bundle, f"--ort={slow}").last_line.startswith("reproduced")


@pytest.mark.slow
def test_pytest_benchmark_records_the_workers_times(slow, shell):
    ran = shell.command("run", *ONE_RACE, "--benchmark-save=first")
    assert list(shell.folder.glob(".benchmarks/*/0001_first.json")), ran.output
    flags = ("--benchmark-compare", "--benchmark-json=b.json", "--benchmark-histogram=plot")
    ran = shell.command("run", f"--ort={slow}", *ONE_RACE, *flags)
    assert "(0001_first)" in ran.output
    assert list(shell.folder.glob("plot*.svg"))
    recorded = json.loads((shell.folder / "b.json").read_text())["benchmarks"]
    medians = {each["group"]: each["stats"]["median"] for each in recorded}
    reported = {row["metric"]: row["seconds"] for row in ran.report["timings"]}
    assert medians == pytest.approx(reported, rel=1e-3)
