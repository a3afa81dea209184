"""Nothing of the user's reaches a reduced bundle, unless `reduce` lists it."""

import json
import random
import re
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip import Case, Externalize, ModelFile, Move, Options
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.known import finding_of
from ort_roundtrip.triage.reduce.anonymize import with_plain_options

QUICK = ("--timing-seconds=0", "--skip=costs,externalize,fix-shapes,save", "--ort-out=out")
# It needs the bytes and the config keys in needs.json. Its message quotes a path and a name.
FAULT = """
import json

def Session(given, options, *rest, Sound=ort.InferenceSession, **more):
    session = Sound(given, options, *rest, **more)
    with open({needs!r}) as stream:
        parts, keys = json.load(stream)
    has_parts = all(bytes.fromhex(part) in session._onnx_bytes for part in parts)
    if int(options.graph_optimization_level) and has_parts:
        try:
            [options.get_session_config_entry(key) for key in keys]
        except RuntimeError:
            return session
        name = session.model.graph.node[0].output[0]
        raise RuntimeError(f"/home/SECRET user/build/place.cc:12 cannot place '{{name}}'")
    return session

ort.InferenceSession = Session
"""
OPERATORS = ("If", "Mul", "LeakyRelu", "LabelEncoder", "Cast")
TEXT = """
<ir_version: 10, opset_import: ["" : 19, "ai.onnx.ml" : 2, "SECRET_domain" : 1]>
SECRET_graph (float[SECRET_rows, 3] SECRET_x, string[3] SECRET_words, bool SECRET_flag)
    => (float[SECRET_rows, 3] SECRET_y, int64[3] SECRET_z) {{
    [SECRET_node] SECRET_codes = ai.onnx.ml.LabelEncoder
        <keys_strings = ["SECRET_key", "SECRET_other"], values_int64s = [{0}, 5]> (SECRET_words)
    SECRET_z = Mul(SECRET_codes, SECRET_bands)
    SECRET_y = If(SECRET_flag) <
        then_branch = SECRET_then () => (float[SECRET_rows, 3] SECRET_a) {{
            SECRET_count = Constant<value_int = {1}>()
            SECRET_gain = Cast<to = 1>(SECRET_count)
            SECRET_scaled = Mul(SECRET_x, SECRET_gain)
            SECRET_a = Mul(SECRET_scaled, SECRET_sparse) }},
        else_branch = SECRET_else () => (float[SECRET_rows, 3] SECRET_b) {{
            SECRET_label = Constant<value_string = "SECRET_text">()
            SECRET_leaky = SECRET_domain.SECRET_block<SECRET_slope = {2}.0>(SECRET_x)
            SECRET_b = Mul(SECRET_leaky, SECRET_weight) }}>
}}
<domain: "SECRET_domain", opset_import: ["" : 19]>
SECRET_block <SECRET_slope, SECRET_spare: string = "SECRET_default"> (SECRET_i) => (SECRET_o) {{
    SECRET_o = LeakyRelu<alpha: float = @SECRET_slope>(SECRET_i)
}}
"""
# Messages that change nothing that a model computes.
REMARKS = re.compile("StringStringEntry|Device|Shard|TensorAnnotation")
# A marker in one of these would change which operator runs, or what a tensor holds.
MEANINGFUL = ("domain", "overload", "ref_attr_name", "raw_data", "dim_param")


def messages(message):
    yield message
    for field, value in message.ListFields():
        for item in ([value] if field.has_presence else value) if field.message_type else ():
            yield from messages(item)


def is_text(field):
    return field.type in (field.TYPE_STRING, field.TYPE_BYTES)


def text_fields(kind, seen):
    """Every text field that a message of this kind can hold, at any depth."""
    if kind not in seen:
        seen.add(kind)
        for field in kind.fields:
            yield from [field.full_name] if is_text(field) else ()
            yield from text_fields(field.message_type, seen) if field.message_type else ()


def mark(message):
    """Put a marker in each empty text field, and add each remark that the schema has room for."""
    is_remark = REMARKS.search(message.DESCRIPTOR.name)
    for field in message.DESCRIPTOR.fields:
        marker, value = f"SECRET_{field.name}", getattr(message, field.name)
        if field.message_type and REMARKS.search(field.message_type.name):
            value.add()
        elif is_text(field) and not value and (is_remark or field.name not in MEANINGFUL):
            marker = marker.encode() if field.type == field.TYPE_BYTES else marker
            if field.has_presence:
                setattr(message, field.name, marker)
            elif is_remark:
                value.append(marker)


def marked_model(numbers):
    model = onnx.parser.parse_model(TEXT.format(*numbers))
    graph, (function,) = model.graph, model.functions
    for name, values in (("bands", np.int64(numbers[3:6])), ("weight", np.float32(numbers[6:9]))):
        graph.initializer.append(numpy_helper.from_array(values, f"SECRET_{name}"))
    values = numpy_helper.from_array(np.float32(numbers[9:10]), "SECRET_sparse")
    indices = numpy_helper.from_array(np.int64([1]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    branch = graph.node[-1].attribute[1].g
    branch.initializer.append(helper.make_tensor("SECRET_s", TensorProto.STRING, [1], ["SECRET_t"]))
    branch.initializer.append(
        numpy_helper.from_array(np.frombuffer(b"SECRET_raw", "u1"), "SECRET_r")
    )
    opaque = branch.value_info.add(name="SECRET_unused").type.opaque_type
    opaque.domain = model.domain = "SECRET_domain"
    function.overload = branch.node[1].overload = "SECRET_overload"
    model.training_info.add()
    for message in messages(model):
        # ORT refuses an attribute that has two values, and a name for a node that is not unique.
        if isinstance(message, onnx.AttributeProto):
            message.doc_string = "SECRET_attribute"
            continue
        if isinstance(message, onnx.NodeProto):
            message.name = message.name or f"{message.output[0]}_node"
        mark(message)
    return model


def contents(bundle):
    """The names and bytes of its files, with each .npz unpacked and its text as UTF-8."""
    for path in filter(Path.is_file, bundle.rglob("*")):
        yield str(path.relative_to(bundle)).encode()
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                packed = b"".join(map(archive.read, archive.namelist()))
            yield packed + packed.replace(b"\0", b"")
        else:
            yield path.read_bytes()


def markers_in(content, numbers):
    found = {each.decode() for each in re.findall(rb"SECRET(?:_[a-z]+)?", content)}
    for number in numbers:
        forms = (str(number).encode(), np.int64(number).tobytes(), np.float32(number).tobytes())
        attributes = (onnx.AttributeProto(i=number), onnx.AttributeProto(ints=[number]))
        varints = (each.SerializeToString() for each in attributes)
        found |= {str(number) for form in (*forms, *varints) if form in content}
    return found


def bundle_in(out):
    (finding,) = json.loads(Path(out, "report.json").read_bytes())["findings"]
    return Path(out, finding["bundle"])


@pytest.fixture(autouse=True)
def _in_a_private_folder(tmp_path, monkeypatch):
    (tmp_path / "SECRET_folder").mkdir()
    monkeypatch.chdir(tmp_path / "SECRET_folder")


@pytest.fixture(scope="module")
def faulty(plant, tmp_path_factory):
    """`faulty(parts, keys)` is the --ort of a runtime whose fault needs those."""
    needs = tmp_path_factory.mktemp("needs") / "needs.json"
    python = plant(FAULT.format(needs=str(needs)))

    def needing(parts=(), keys=()):
        parts = [*(name.encode() for name in OPERATORS), *parts]
        needs.write_text(json.dumps([[part.hex() for part in parts], keys]))
        return f"--ort={python}"

    return needing


def failing_bundle(runtime, numbers):
    onnx.save(marked_model(numbers), "SECRET_model.onnx")
    x, words = np.float32([numbers[10:13]]), np.array(["SECRET_key", "SECRET_word", "b"])
    np.savez("SECRET_inputs.npz", SECRET_x=x, SECRET_words=words, SECRET_flag=False)
    model = ModelFile(str(Path("SECRET_model.onnx").absolute()), inputs="SECRET_inputs.npz")
    config = (("session.log_id", "SECRET_id"), ("SECRET_option", "/SECRET_path/a"))
    options = Options(config=config, free_dimensions=(("name", "SECRET_rows", 1),))
    # Not through `check`, which would take longer, and would shrink the options away.
    with (
        open_runtime(runtime.removeprefix("--ort=")) as ort,
        run_case(Case(model, options=options), Runtimes(ort, ort)) as record,
    ):
        failed = next(record.at_failures())
        return write_bundle(Path("out"), failed, finding_of(failed), True)


def drawn(seed):
    return random.Random(seed).sample(range(2_100_000, 9_000_000), 13)


def test_the_model_has_a_marker_in_every_text_field_of_the_schema():
    marked = {
        field.full_name
        for message in messages(marked_model(drawn(0)))
        for field, value in message.ListFields()
        if is_text(field) and "SECRET" in str(value)
    }
    assert marked == set(text_fields(onnx.ModelProto.DESCRIPTOR, set()))


@pytest.mark.parametrize(
    "need",
    [
        "nothing",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("name", "weight", "attribute", "config")
        ),
    ],
)
def test_a_marker_reaches_no_file_unless_it_is_listed(command, faulty, need):
    numbers = drawn(seed=need)
    parts, keys, needed = {
        "nothing": ([], [], []),
        "name": ([b"SECRET_gain"], [], ["SECRET_gain"]),
        "weight": ([np.int64(numbers[3:6]).tobytes()], [], numbers[3:6]),
        "attribute": ([b"SECRET_text"], [], ["SECRET_text"]),
        "config": ([], ["session.log_id"], ["SECRET_id"]),
    }[need]
    runtime = faulty(parts, keys)
    bundle = failing_bundle(runtime, numbers)
    assert markers_in(b"".join(contents(bundle)), numbers) >= set(map(str, numbers))

    output = command("reduce", bundle, runtime, "--ort-out=small")
    listed = re.search(r"Left of yours.*\n((    .*\n)+)", output)[1]
    leaked = markers_in(b"".join(contents(bundle_in("small"))), numbers)
    assert leaked == markers_in(listed.encode(), numbers)
    # An encoder's integers are listed, and never replaced.
    assert leaked == set(map(str, [numbers[0], *needed]))
    assert "reproduced" in command("replay", bundle_in("small"), runtime, code=1)


@pytest.mark.slow
def test_a_function_that_is_not_inlined_keeps_no_marker(command, faulty, monkeypatch):
    monkeypatch.setattr("onnx.inliner.inline_local_functions", lambda model: model)
    runtime, numbers = faulty(), drawn(5)
    command("reduce", failing_bundle(runtime, numbers), runtime, "--ort-out=small")
    assert onnx.load(bundle_in("small") / "files/source/model.onnx").functions
    assert markers_in(b"".join(contents(bundle_in("small"))), numbers) == {str(numbers[0])}


def test_a_model_that_was_not_cut_is_listed_whole_and_has_no_local_path(command, faulty):
    runtime = faulty()
    bundle = failing_bundle(runtime, drawn(6))
    output = command("reduce", bundle, runtime, "--seconds=0", "--ort-out=small")
    for words in ("the time ran out", "the whole model", "session.log_id=SECRET_id"):
        assert words in output
    content = b"".join(contents(bundle_in("small")))
    assert not re.search(b"SECRET(_folder|_model|_inputs| user)", content)


def test_a_file_name_of_a_step_is_replaced_or_listed():
    case = Case(ModelFile("m"), (Externalize(data_file="SECRET.bin"), Move(folder="SECRET")))
    plain, left = with_plain_options(case, lambda case: case.steps[1].folder == "SECRET")
    assert (plain.steps, left) == ((Externalize(), case.steps[1]), ["the file name 'SECRET'"])


def test_two_reductions_keep_both_bundles_and_install_nothing(command, monkeypatch, tmp_path):
    """ORT's own div-mul-integers gives the fault, so the bundles name the installed release."""
    if version("onnxruntime") != "1.32.0":
        pytest.skip("needs a release that is known to have the bug")
    monkeypatch.setenv("ORT_ROUNDTRIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    for kind in ("int32", "int64"):
        text = f"""<ir_version: 8, opset_import: ["" : 17]> g ({kind}[4] x) => ({kind}[4] y)
            <{kind} one = {{1}}, {kind}[4] k = {{7340033, 7340034, 7340035, 7340036}}>
            {{ r = Div(one, x) y = Mul(r, k) }}"""
        onnx.save(onnx.parser.parse_model(text), "m.onnx")
        np.savez("x.npz", x=[3, 5, 7, 9])
        command("check", "m.onnx", "--inputs=x.npz", *QUICK, code=1)
        assert "None of your" in command("reduce", bundle_in("out"), "--ort-out=small")
        assert not markers_in(b"".join(contents(bundle_in("small"))), [7340033])
    assert len(list(Path("small/bundles").iterdir())) == 2
    assert not (tmp_path / "cache").exists()
