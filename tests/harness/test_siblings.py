"""Cases that share a baseline get the outcomes that they would get alone."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace

import pytest

from ort_roundtrip import Block, Case, Externalize, FixShapes, OrtSave, Recipe, Reload
from ort_roundtrip.campaign.campaign import open_campaign
from ort_roundtrip.campaign.explore import explore
from ort_roundtrip.roundtrip.runner import run_case
from ort_roundtrip.roundtrip.siblings import run_siblings
from ort_roundtrip.settings import Settings

EXTERNALIZED = Case(Recipe(), (Externalize(), Reload(sizes=((17, 1), (2,)))))
SAVED = Case(Recipe(), (OrtSave(), Reload()))
FIXED = Case(Recipe(), (FixShapes(sizes=(3, 5)), Reload()))
EMPTY = Case(Recipe(), (FixShapes(sizes=(0,)), Reload()))

FAILS_ON_NO_ROWS = """
    def on_run(session, outputs):
        if not len(outputs[0]):
            raise RuntimeError("no rows")
"""
NO_ROWS_IS_KNOWN = """\
format = 1

[[bug]]
id = "no-rows"
title = "An empty input fails"
releases = ">=1"
stages = "control"
symptoms = "error"
message = "no rows"
trigger = [{part = "files", have = "empty-input"}]
"""
# A save leaves the process in a state that makes the untouched model's answers wrong.
SAVE_SPOILS_THE_PROCESS = """
    saves = []

    def on_load(session):
        saves.append(session.saved_to)

    def on_run(session, outputs):
        if any(saves) and os.path.basename(os.path.dirname(session.path)) == "source":
            outputs[0] = outputs[0] + 1
"""
SPOILING_IS_KNOWN = """\
format = 1

[[bug]]
id = "spoils"
title = "A save damages the heap"
releases = ">=1"
stages = "save"
symptoms = "crash"
message = "SIGSEGV"
trigger = [{part = "save"}]
unsteady = true
"""


@pytest.fixture
def rig_with(plant, tmp_path):
    with ExitStack() as stack:

        def rig(fault, ledger="format = 1"):
            (path := tmp_path / "ledger.toml").write_text(ledger)
            settings = Settings(tmp_path, runtime=str(plant(fault)), ledger=str(path))
            return stack.enter_context(open_campaign(settings)).rig

        yield rig


def statuses(cases, rig):
    return [(case, outcome.status) for case, outcome in run_siblings(cases, rig)]


def test_each_has_its_own_outcome(rig_with, off_by_one):
    rig, cases = rig_with(off_by_one), [FIXED, EXTERNALIZED, SAVED, EMPTY]
    together = list(run_siblings(cases, rig))
    assert [outcome.status for _, outcome in together] == ["passed", "failed", "passed", "passed"]
    assert together == [(case, run_case(case, rig)) for case in cases]


def test_control_and_baseline_run_once(rig_with, tmp_path):
    log = tmp_path / "loads"
    rig = rig_with(f"""
        def on_load(session):
            with open({str(log)!r}, "a") as stream:
                print(os.path.basename(os.path.dirname(session.path)), file=stream)
    """)
    list(run_siblings([EXTERNALIZED, FIXED], rig))
    assert log.read_text().split() == ["source", "source", "1-externalize", "1-fix-shapes"]


def test_new_fault_at_a_later_size_comes_with_a_case_that_shows_it(rig_with):
    rig = rig_with(FAILS_ON_NO_ROWS)
    ((case, outcome),) = run_siblings([SAVED, EMPTY], rig)
    assert (outcome.status, outcome.finding.stage) == ("failed", "control")
    assert run_case(case, rig) == outcome


def test_known_bug_at_a_later_size_is_not_laid_to_the_first_case(rig_with):
    rig = rig_with(FAILS_ON_NO_ROWS, NO_ROWS_IS_KNOWN)
    assert statuses([SAVED, EMPTY], rig) == [(SAVED, "passed")]
    assert statuses([EMPTY, SAVED], rig) == [(EMPTY, "known")]


@pytest.mark.parametrize(
    "harm",
    [
        "os._exit(9)",
        "open(session.path, 'wb').close(); raise RuntimeError('emptied the source')",
        "open(session.path + '.data', 'wb').close(); raise RuntimeError('left a file')",
    ],
    ids=["crash", "changed source", "stray file"],
)
def test_no_case_runs_on_what_another_has_harmed(rig_with, harm):
    rig = rig_with(f"def on_load(session):\n    if session.saved_to: {harm}")
    assert statuses([FIXED, SAVED, EXTERNALIZED], rig) == [(FIXED, "passed"), (SAVED, "failed")]


def test_baseline_from_a_spoiled_worker_raises_no_alarm(rig_with):
    rig = rig_with(SAVE_SPOILS_THE_PROCESS, SPOILING_IS_KNOWN)
    assert run_case(SAVED, rig).status == "passed"
    # onnx.reference would catch the wrong baseline of a smaller model.
    large = Recipe((Block(size=65_536),))
    cases = [replace(case, model=large) for case in (EXTERNALIZED, FIXED)]
    assert statuses(cases, rig) == [(case, "passed") for case in cases]


def test_search_that_stops_between_two_routes_leaves_no_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def interrupt():
        assert list(scratch.glob("ort-case-*"))
        raise InterruptedError

    with open_campaign(Settings(tmp_path, seed=1)) as campaign:
        with pytest.raises(InterruptedError):
            explore(campaign, 3600, 0, interrupt)
        assert not list(scratch.glob("ort-case-*"))
