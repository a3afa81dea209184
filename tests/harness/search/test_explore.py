"""A search goes on past what it finds."""

from xml.etree import ElementTree

import pytest

from ort_roundtrip.search.explore import explore
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run

TWO_FAULTS = """
    def on_run(session, outputs):
        if session.has_data_file:
            raise RuntimeError("the frequent fault")

    def on_load(session):
        if session.saved_to and session.model.functions:
            raise RuntimeError("the rare fault")
"""
MOST_CASES = 2000


class Enough(Exception):
    pass


@pytest.mark.slow
def test_frequent_fault_does_not_mask_a_rare_one(plant, tmp_path):
    settings = Settings(tmp_path, runtime=str(plant(TWO_FAULTS)), seed=1)
    with open_run(settings) as run:

        def counts(message):
            return [row.count for row in run.report.findings if message in row.message]

        # The search ends by what it has seen, so a slow machine cannot change the verdict.
        def stop_when_decided():
            has_both = counts("the rare fault") and sum(counts("the frequent fault")) >= 10
            if has_both or run.report.cases.total() > MOST_CASES:
                raise Enough

        with pytest.raises(Enough):
            explore(run, 3600, 0, stop_when_decided)

    assert counts("the rare fault")
    assert sum(counts("the frequent fault")) >= 10 > len(counts("the frequent fault"))


def test_option_replaces_the_gate_with_a_search_and_prints_its_seed(plant, shell):
    python = plant("def on_load(session): raise RuntimeError('planted in every session')")
    ran = shell.command("run", f"--ort={python}", "--ort-explore=1", "--junitxml=junit.xml")
    assert ran.code == 1, ran.output
    assert "= 1 failed" in ran.last_line
    assert "passed" not in ran.last_line
    assert f"seed {ran.report['seed']}" in ran.output
    assert ran.report["search_seconds"] >= 1
    assert any("planted in every session" in row["message"] for row in ran.new_findings)
    failures = ElementTree.parse(shell.folder / "junit.xml").findall(".//failure")
    assert len(failures) == len(ran.new_findings)
