"""Each route is drawn, can be aimed at, and shows a fault that only it would meet."""

import re
from pathlib import Path
from random import Random

import pytest

from ort_roundtrip import Block, Case, Externalize, OrtSave, Recipe, Reload, Tool
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.generate.mutations.session import SESSION_OPTIONS
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.report.script import script_shows
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.focus import focus_of
from ort_roundtrip.search.routes import ROUTES, draw_any_case, focus_words
from ort_roundtrip.triage.verdict import Triage

PAGE = (Path(__file__).parents[3] / "docs" / "routes.md").read_text(encoding="utf-8")
IGNORES_ROUTES = """
plain_entry = ort.SessionOptions.add_session_config_entry
ignored = ("memory_mapped", "buffers_directly", "minimal_build", "env_allocators", "max_shape")

def add_entry(options, key, value):
    if not any(part in key for part in ignored):
        plain_entry(options, key, value)

ort.SessionOptions.add_session_config_entry = add_entry
ort.SessionOptions.add_initializer = lambda *_: None
ort.RunOptions.add_active_adapter = lambda *_: None
ort.InferenceSession.run_with_iobinding = lambda *_: None
"""
WRONG_IN_THREADS_AND_WHEN_QUANTIZED = """
import threading

def on_run(session, outputs):
    is_quantized = session.has_data_file and session.model.producer_name == "onnx.quantize"
    if is_quantized or threading.current_thread() is not threading.main_thread():
        outputs[0] = outputs[0] + 1
"""
CASES = {
    "io-binding": Case(Recipe(), (Reload(run="io-binding"),)),
    "concurrent": Case(Recipe(), (Reload(run="concurrent"),)),
    "adapter": Case(Recipe((Block(holder="overridden"),)), (Reload(run="adapter"),)),
    "quantize": Case(Recipe(), (Externalize(), Tool("quantize"), Reload())),
    "ort-mapped": Case(Recipe(), (OrtSave("ort"), Reload("ort-mapped"))),
}


def triage_on(python):
    with open_runtime(python) as runtime:
        yield Triage(Runtimes(runtime, runtime))


@pytest.fixture(scope="module")
def sound():
    yield from triage_on(None)


@pytest.fixture(scope="module")
def faulty(plant):
    yield from triage_on(str(plant(IGNORES_ROUTES + WRONG_IN_THREADS_AND_WHEN_QUANTIZED)))


@pytest.mark.parametrize("route", CASES)
def test_a_fault_of_one_route_fails_it(sound, faulty, route):
    if route == "ort-mapped" and not Path("/proc/self/maps").exists():
        pytest.skip("this system does not list a process's mappings")
    assert sound.outcome(CASES[route]).status == "passed"
    finding = faulty.outcome(CASES[route]).finding
    assert finding.stage == "reload"
    assert ("had no effect" if route == "ort-mapped" else "differs at") in finding.message


@pytest.mark.parametrize("route", ["concurrent", "quantize"])
def test_the_script_of_a_route_shows_its_fault(faulty, tmp_path, route):
    with faulty.verdict(CASES[route]) as verdict:
        bundle = write_bundle(tmp_path, verdict.failed, verdict.outcome.finding, True)
        assert script_shows(bundle, verdict.failed)


@pytest.mark.planted
def test_the_gate_fails_a_runtime_that_ignores_the_routes(shell, plant):
    ran = shell.command(
        "run", "-k", "test_routes and not any_model", f"--ort={plant(IGNORES_ROUTES)}"
    )
    failed = " ".join(ran.report["failed_tests"])
    for name in ("borrowed-files", "borrowed-arrays", "shared-initializers", "shared-arena"):
        assert name in failed
    assert "runtime_optimizations" in failed
    assert "largest_shapes" in failed


def share_with(feature, *words):
    guide, random = Guide(), Random(1)
    guide.focus = focus_of(words, dict)
    return sum(feature in features_of(draw_any_case(guide.begin(random))) for _ in range(100)) / 100


@pytest.mark.parametrize(
    ("word", "feature"),
    [
        ("IO-Binding", "reload.run=io-binding"),
        ("session.use_memory_mapped_ort_model", "load=ort-mapped"),
        ("session.save_external_prepacked_constant_initializers", "save.prepacks=True"),
    ],
    ids=["name", "key", "key of a save"],
)
def test_a_focus_gives_its_route_most_cases(word, feature):
    assert share_with(feature, word) > 0.5 > share_with(feature)


def test_the_page_lists_each_route_and_each_drawn_key():
    drawn = PAGE.partition("### Drawn")[2].partition("### Not drawn")[0]
    keys = {word for word in focus_words() if "." in word} | SESSION_OPTIONS.keys()
    assert set(re.findall(r"`(\w+\.[\w.]+)`", drawn)) == keys
    names = re.findall(r"^\| `([a-z-]+)` \|", PAGE.partition("## Session")[0], re.M)
    assert set(names) == ROUTES.keys() - keys
