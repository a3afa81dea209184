"""Each graph in models/patterns is valid, runs, and fires what it says that it fires."""

import hashlib
import importlib
import os
import platform
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.patterns import (
    declared_weights,
    drawn,
    parse_pattern,
    patterns,
    read_pattern,
)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ort = importlib.import_module("onnxruntime")

RELEASE = Version(ort.__version__)
each_pattern = pytest.mark.parametrize("pattern", patterns().values(), ids=patterns())
on_a_current_x64_release = pytest.mark.skipif(
    RELEASE.release < (1, 32) or platform.machine() not in ("x86_64", "AMD64"),
    reason="the patterns name the passes of onnxruntime 1.32 on x86-64",
)

EXAMPLE = """\
<ir_version: 8, opset_import: ["" : 17], metadata_props: [%s]>
example (float[batch, %s] x) => (float[batch, 4] y)
<float[4] w, float[batch, 4] sum, float half = {0.5}>
{ sum = Add(x, w)  y = Mul(sum, half) }
"""


def load(model, config=(), disabled=(), **settings):
    options = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, "log_severity_level": 3, **settings}.items():
        setattr(options, name, value)
    for key, value in dict(config).items():
        options.add_session_config_entry(key, value)
    return ort.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )


def dynamic_and_fixed(pattern):
    """Some rewrites need the sizes, and folding forestalls others once it has them."""
    fixed = pattern.model(0)
    for value in (*fixed.graph.input, *fixed.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_value = pattern.sizes[dim.dim_param]
    return pattern.model(0), fixed


@pytest.fixture(scope="module")
def products_saturate():
    """Whether this processor lacks VNNI, without which `session.x64quantprecision` does nothing."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        probe (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}>
        { y = MatMulInteger(x, w) }
    """)
    return load(model).run(None, {"x": np.full((1, 2), 255, np.uint8)})[0].item() != 2 * 255 * 127


@each_pattern
def test_pattern_is_valid_and_says_what_it_is(pattern):
    model = pattern.model(0)
    onnx.checker.check_model(model, full_check=True)
    assert pattern.text.startswith("# ")
    assert model.graph.name == pattern.name
    assert pattern.passes or pattern.rules or pattern.name.startswith("memory_")
    skeleton = pattern.skeleton()
    assert pattern.ranges.keys() <= {
        value.name for value in (*skeleton.graph.input, *declared_weights(skeleton))
    }


@on_a_current_x64_release
@each_pattern
def test_pattern_gives_finite_values_of_the_shapes_that_it_declares(pattern):
    off = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = dynamic_and_fixed(pattern)[1]
    results = load(model, pattern.config, graph_optimization_level=off).run(None, pattern.inputs(0))
    for output, result in zip(model.graph.output, results, strict=True):
        assert np.isfinite(result).all()
        for dim, size in zip(output.type.tensor_type.shape.dim, result.shape, strict=True):
            assert dim.dim_value in (size, 0)


@on_a_current_x64_release
@each_pattern
def test_pattern_fires_what_it_names(pattern, products_saturate, capfd, tmp_path):
    if RELEASE not in pattern.releases:
        pytest.skip(f"it fires on onnxruntime {pattern.releases}")
    if "session.x64quantprecision" in pattern.config and not products_saturate:
        pytest.skip("it fires on a processor without VNNI")
    models = dynamic_and_fixed(pattern)

    for model in models:
        load(model, pattern.config, log_severity_level=1)
    # On Windows the log is in wide characters.
    log = "".join(capfd.readouterr()).replace("\0", "")
    assert set(pattern.passes) <= set(re.findall(r"GraphTransformer (\S+) modified: 1", log))

    def optimized(model, disabled):
        path = tmp_path / "optimized.onnx"
        load(model, pattern.config, disabled, optimized_model_filepath=str(path))
        return onnx.load(path).graph.node

    # Rules are not logged.
    for rule in pattern.rules:
        assert any(optimized(model, [rule]) != optimized(model, []) for model in models), rule


def test_patterns_reach_most_of_the_optimizer():
    assert len({name for pattern in patterns().values() for name in pattern.passes}) >= 45
    assert len({name for pattern in patterns().values() for name in pattern.rules}) >= 22


def test_weights_are_drawn_within_their_ranges_and_the_rest_stays_as_written():
    said = '"ranges": "w=2..3 x=5", "sizes": "wide=4", "config": "a.b=1"'
    pattern = parse_pattern("example", EXAMPLE % (said, "wide"))
    graph = pattern.model(3).graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert weights.keys() == {"w", "half"}
    assert 2 <= weights["w"].min() < weights["w"].max() <= 3
    assert [value.name for value in graph.value_info] == ["sum"]
    assert pattern.inputs(3)["x"].tolist() == [[5] * 4] * 2
    assert pattern.config == {"a.b": "1"}
    assert pattern.model(3) == pattern.model(3) != pattern.model(4)


def test_drawn_values_never_change():
    """Stored cases would build other models."""
    types = (
        "bool",
        "int4",
        "uint4",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "float16",
        "float",
    )
    inputs = ", ".join(f"{name}[batch, 9] x_{name}" for name in types)
    weights = ", ".join(f"{name}[9] w_{name}" for name in types)
    pattern = parse_pattern("pinned", f"<ir_version: 10> pinned ({inputs}) => () <{weights}> {{}}")
    arrays = [
        *map(onnx.numpy_helper.to_array, pattern.model(7).graph.initializer),
        *pattern.inputs(7).values(),
        drawn("scale", TensorProto.DOUBLE, (9,), (0.25, 4.25), 7),
    ]
    values = repr([array.astype(float).tolist() for array in arrays])
    assert hashlib.sha256(values.encode()).hexdigest()[:16] == "3c7a6e0d69ab6ee5"


def test_file_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path):
    text = "# An example.\n" + EXAMPLE % ('"rules": "NoopElimination"', 4)
    path = tmp_path / "example.onnxtxt"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_pattern(path) == parse_pattern("example", text)


@pytest.mark.parametrize(
    ("said", "columns", "cause"),
    [
        ('"pass": "ConstantFolding"', 4, "'pass' is none of the keys"),
        ('"ranges": "w"', 4, "'w' is not of the form NAME=VALUE"),
        ('"ranges": "w=low..high"', 4, "'low'"),
        ('"ranges": "w=3..2"', 4, "3..2 ends before it starts"),
        ('"releases": "old"', 4, "old"),
        ('"sizes": "batch=1"', "wide", "no size for the dimension wide"),
        ('"sizes": "batch=1"', "]", "ParseError"),
    ],
)
def test_malformed_pattern_is_refused_with_the_cause(said, columns, cause):
    with pytest.raises(InputError, match=f"The pattern example is malformed.*{cause}"):
        parse_pattern("example", EXAMPLE % (said, columns))
