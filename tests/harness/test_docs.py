"""The manual's examples work, and its tables keep up with the product."""

import re
from pathlib import Path

import pytest

from ort_roundtrip import Block, Case, Externalize, Recipe, Reload
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.generate import registry
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import OPTIONS
from ort_roundtrip.triage.experiments import EXPERIMENTS
from ort_roundtrip.triage.ledger import read_ledger
from ort_roundtrip.triage.verdict import Triage
from ort_roundtrip.values.files import read_case

CHECKOUT = Path(__file__).parents[2]


def text_of(name):
    return (CHECKOUT / name).read_text(encoding="utf-8")


def example(page, language):
    (code,) = re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)
    return code


def test_ci_runs_a_command_of_the_readme():
    assert text_of(".ci/run").splitlines()[-1] in text_of("README.md").splitlines()


def test_each_option_is_in_the_usage_page():
    assert re.findall(r"^\| `(--ort[a-z-]*)[=`]", text_of("docs/usage.md"), re.M) == list(OPTIONS)


def test_examples_of_the_formats_can_be_read(tmp_path):
    (tmp_path / "case.json").write_text(example("docs/formats.md", "json"))
    (tmp_path / "ledger.toml").write_text(example("docs/formats.md", "toml"))
    assert len(read_case(tmp_path / "case.json").steps) == 2
    assert len(read_ledger(tmp_path / "ledger.toml")) == 1


@pytest.fixture
def example_block():
    names = {"block": registry.block, "Site": Site, "Result": Result, "COLUMNS": COLUMNS}
    exec(example("docs/extending.md", "python"), names)
    yield Block("leaky", holder="constant", owners=("loop",), options=(("negated", True),))
    del registry.BLOCKS["leaky"]


def test_example_block_makes_the_round_trip(example_block):
    steps = (Externalize(threshold=0, attributes=True), Reload())
    with open_runtime(None) as runtime:
        outcome = Triage(Runtimes(runtime, runtime)).outcome(Case(Recipe((example_block,)), steps))
    assert outcome.status == "passed"


def test_each_experiment_is_in_the_page_of_formats():
    table = text_of("docs/formats.md").partition("### Cures")[2].partition("###")[0]
    cells = " ".join(row.split("|")[1] for row in table.splitlines() if row.startswith("|"))
    assert sorted(re.findall(r"`([a-z-]+)", cells)) == sorted(EXPERIMENTS)
