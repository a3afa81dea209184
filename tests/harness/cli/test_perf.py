"""`ort-roundtrip perf`: its flags, its figures, and the files that it must leave alone."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ort_roundtrip import Case, ModelFile, Options, Reload
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.storage.references import require_harmless

SAVE = ("-u", "saved/model.onnx", "--opt_data", "model.data")
STATS = "session.collect_node_memory_stats_to_file"
# Logs what each session was made with.
SPY = """
def on_load(session):
    options = session.get_session_options()
    with open({log!r}, "a") as log:
        print(
            options.graph_optimization_level.name, options.intra_op_num_threads,
            options.inter_op_num_threads, options.execution_mode.name,
            options.get_session_config_entry("some.key"), file=log,
        )
"""


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    """A MatMul with 4096 bytes of weights and a bias of 128, both in source/weights.bin."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = helper.make_tensor_value_info("x", 1, ["batch", 32], shape_denotation=["DATA_BATCH", ""])
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Max", ["p", "b"], ["y"])],
        "layer",
        [x],
        [helper.make_tensor_value_info("y", 1, ["batch", 32])],
        [
            numpy_helper.from_array(rng.standard_normal((32, 32), np.float32), "w"),
            numpy_helper.from_array(rng.standard_normal(32, np.float32), "b"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path("source").mkdir()
    onnx.save(
        model,
        "source/model.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    before = {path: path.read_bytes() for path in Path("source").iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.fixture
def perf(command):
    return partial(command, "perf", "source/model.onnx", "--ort-out=out")


def keys_by_weight(path):
    weights = onnx.load(path, load_external_data=False).graph.initializer
    return {tensor.name: {entry.key for entry in tensor.external_data} for tensor in weights}


def test_saves_with_all_three_flags_and_shows_before_and_after(perf):
    printed = perf(*SAVE, "--opt_weight_min_size", 129, "--opt_save_prepacks", "-r", 7)
    keys = keys_by_weight("saved/model.onnx")
    assert "prepacked_0" in keys["w"]
    assert keys["b"] == set()
    for label in ("Total inference requests: 7", "P999 Latency", "Peak memory", "verified"):
        assert label in printed
    assert "warning" not in printed
    figures = json.loads(Path("out/perf.json").read_text())
    on_disk = sum(path.stat().st_size for path in Path("saved").iterdir())
    assert (figures["after"]["size_bytes"], figures["after"]["runs"]) == (on_disk, 7)


@pytest.mark.parametrize(("size", "is_outside"), [(128, True), (-1, False)])
def test_minimum_size_is_inclusive_and_unset_if_negative(perf, size, is_outside):
    perf(*SAVE, "--opt_weight_min_size", size, "-n")
    keys = keys_by_weight("saved/model.onnx")
    assert (bool(keys["w"]), bool(keys["b"])) == (True, is_outside)


@pytest.mark.parametrize("override", [("-f", "batch:3"), ("-F", "DATA_BATCH:3")])
def test_overrides_fix_the_saved_model(perf, override):
    perf(*SAVE, *override, "-r", 1)
    (x,) = onnx.load("saved/model.onnx").graph.input
    assert x.type.tensor_type.shape.dim[0].dim_value == 3


def test_session_flags_reach_the_timed_session(perf, plant, tmp_path):
    spy = plant(SPY.format(log=str(tmp_path / "log")))
    printed = perf(f"--ort={spy}", "-o", 1, "-x", 2, "-y", 3, "-P", "-C", "some.key|7", "-n")
    assert Path("log").read_text().splitlines()[-1] == "ORT_ENABLE_BASIC 2 3 ORT_PARALLEL 7"
    assert "Session creation time" in printed
    assert "Latency" not in printed


def test_time_limit_wins_over_a_count(perf):
    assert "-r has no effect with -t" in perf("-r", 1, "-t", 0.1)
    assert json.loads(Path("out/perf.json").read_text())["before"]["runs"] > 1


def test_without_a_data_file_the_weights_are_put_beside_the_saved_model(perf):
    for target in ("saved/model.onnx", "saved/model.onnx", "source/optimized.onnx"):
        perf("-u", target, "-n")
        onnx.checker.check_model(target)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--opt_data", "d"), "--opt_data has no effect without -u"),
        (("-u", "m.onnx", "--opt_save_prepacks"), "--opt_save_prepacks has no effect without"),
        (("-u", "m.ort", "--opt_data", "d"), "--opt_data has no effect in the .ort format"),
        ((*SAVE, "--opt_weight_min_size", 4097), "no weight reaches the minimum size"),
        ((*SAVE, "--opt_save_prepacks", "-C", "session.disable_prepacking|1"), "pre-packed none"),
        (("-f", "bach:2", "-y", 2), "-f bach has no effect"),
    ],
)
def test_a_flag_without_effect_says_so(perf, flags, said):
    assert said in perf(*flags, "-n")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("-u", "source/o.onnx", "--opt_data", "weights.bin"), "overwrite the source's weights"),
        (("-u", "o.onnx", "--opt_data", "source/weights.bin"), "overwrite the source's weights"),
        (("-u", "source/weights.bin"), "overwrite the source's weights"),
        (("-u", "source/../source/model.onnx"), "overwrite the source model"),
        (("-u", "source/o.onnx", "--opt_data", "model.onnx"), "overwrite the source model"),
        (("-u", "o.onnx", "--opt_data", "o.onnx"), "name the same file"),
        (("-u", "a/o.onnx", "--opt_data", "../d"), "leads out of the saved model's folder"),
        (("-u", "source"), "is a folder"),
        (("-u", "source/model.onnx/o.onnx"), "not a folder that you can write to"),
        (("-C", "session.optimized_model_external_initializers_file_name|w"), "-C cannot set"),
        (("-C", f"{STATS}|weights.bin"), "a file of the model"),
        (("-C", f"{STATS}|../source/./model.onnx"), "a file of the model"),
        (("-C", "not.invented|4096,source/weights.bin"), "a file of the model"),
        (("-i", 'load_config|{"CPU":{"DUMP":"weights.bin"}}'), "a file of the model"),
        ((*SAVE, "-C", f"{STATS}|model.data"), "a file of the model"),
        (("source/weights.bin",), "is a model or its data"),
        ((*SAVE, "saved/model.data"), "is a model or its data"),
        (("-c", 4), "does not support"),
        (("-f", "batch:0"), "not a whole number from 1"),
        (("-f", "batch:2", "-F", "DATA_BATCH:3"), "two sizes"),
        (("-C", "key=value"), "should look like"),
        (("-e", "cpu", "--ort-provider=cpu"), "Give one of them"),
    ],
)
def test_refuses_before_touching_anything(perf, flags, said):
    assert said in perf(*flags, code=2)
    assert sorted(path.name for path in Path().rglob("*")) == [
        "model.onnx",
        "source",
        "weights.bin",
    ]


def test_refuses_the_weights_under_another_name(perf):
    Path("link.bin").hardlink_to("source/weights.bin")
    assert "the source's weights" in perf("-u", "o.onnx", "--opt_data", "link.bin", code=2)


@pytest.mark.parametrize("link", [Path.hardlink_to, Path.symlink_to])
def test_refuses_an_option_that_names_a_link_to_the_weights(perf, link):
    link(Path("source/stats.csv"), Path("source/weights.bin").absolute())
    assert "a file of the model" in perf("-C", f"{STATS}|stats.csv", code=2)


def test_any_case_is_refused_such_an_option():
    options = Options(config=((STATS, "weights.bin"),))
    case = Case(ModelFile("source/model.onnx"), (Reload(),), options)
    with open_runtime(None) as runtime, pytest.raises(InputError, match="a file of the model"):
        run_case(case, Runtimes(runtime, runtime)).__enter__()


def test_number_is_not_taken_for_a_data_file_of_that_name():
    require_harmless([("session.disable_prepacking", "1")], [Path("source/1")])
    with pytest.raises(InputError):
        require_harmless([(STATS, "1")], [Path("source/1")])


def test_result_file_gets_a_line_for_each_run(perf):
    Path("times.csv").write_text("from yesterday\n")
    perf("--r", 3, "times.csv", "-s", "-C", f"{STATS}|{Path('stats.csv').absolute()}")
    first, *runs, gap, least = Path("times.csv").read_text().splitlines()[:6]
    assert (first, gap) == ("from yesterday", "")
    names, seconds, _, _, numbers = zip(*(line.split(",") for line in runs), strict=True)
    assert (set(names), numbers) == ({"source"}, ("0", "1", "2"))
    assert least == f"Min Latency: {min(seconds, key=float)} s"
    assert Path("stats.csv").is_file()


def test_second_model_is_not_taken_for_a_result_file(perf):
    Path("other.bin").write_bytes(Path("source/model.onnx").read_bytes())
    assert "perf takes one model" in perf("other.bin", code=2)


def test_refuses_to_put_the_weights_over_another_file(perf):
    Path("weights.bin").write_text("someone else's")
    assert "which is another file" in perf("-u", "o.onnx", code=2)


def test_a_damaged_save_is_a_finding_and_replaces_nothing(perf, plant):
    zeroes_the_data = plant("""
        def on_load(session):
            if session.saved_to:
                with open(session.saved_to.replace(".onnx", ".data"), "r+b") as stream:
                    stream.write(bytes(64))
    """)
    Path("saved").mkdir()
    Path("saved/model.onnx").write_text("from yesterday")
    printed = perf(*SAVE, f"--ort={zeroes_the_data}", "--keep-stages", code=1)
    assert Path("out/stages/1-save/model.data").read_bytes().startswith(bytes(64))
    assert "Nothing was written" in printed
    assert [path.read_text() for path in Path("saved").iterdir()] == ["from yesterday"]
    (finding,) = json.loads(Path("out/report.json").read_text())["findings"]
    assert finding["symptom"] == "wrong-value"
    assert Path("out", finding["bundle"], "reproduce.py").is_file()


@pytest.mark.large
def test_a_model_of_3_gib_with_all_three_flags(shell, large_model):
    flags = (*SAVE, "--opt_weight_min_size", 4096, "--opt_save_prepacks")
    try:
        ran = shell.command("perf", large_model, *flags)
        assert ran.code == 0, ran.output
        assert "12 in a data file, 12 with pre-packs" in ran.output
        assert Path("saved/model.data").stat().st_size >= 6 * 2**30
    finally:
        Path("saved/model.data").unlink(missing_ok=True)
