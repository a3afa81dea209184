"""A model shares its folder with other files, and with other processes."""

import bz2
import gzip
import lzma
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from ort_roundtrip.cli import main
from ort_roundtrip.storage import publish, references

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links, and to replace open files")
pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format")


def save_chain(count=3, path="m.onnx", one_file=True):
    """Its tensors lie end to end, so a rewrite moves all but the first."""
    steps = " ".join(f"v{i + 1} = Add(v{i}, w{i})" for i in range(count))
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        f"g (float[n, 300] v0) => (float[n, 300] v{count}) {{{steps}}}"
    )
    for index, values in enumerate(np.random.default_rng(0).random((count, 300), np.float32)):
        model.graph.initializer.append(numpy_helper.from_array(values, f"w{index}"))
    where = {"location": f"{path}.data", "all_tensors_to_one_file": one_file}
    onnx.save(model, path, save_as_external_data=True, **where)
    return onnx.load(path, load_external_data=False)


def weights(path):
    return [tensor.raw_data for tensor in onnx.load(path).graph.initializer]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_text(form, encoding="utf-8"):
    serializer = onnx.serialization.registry.get(form)
    return lambda model: serializer.serialize_proto(model).decode().encode(encoding)


def after_large_weights(model):
    model.graph.node[0].attribute.add(name="padding", s=bytes(3 << 20))
    return model.SerializeToString()


def spelled_otherwise(model):
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "./m.onnx.data"
    return model.SerializeToString()


COPIES = {
    "m.bak": lambda model: model.SerializeToString(),
    "old": after_large_weights,
    ".m.onnx.old.data": spelled_otherwise,
    "m.json": as_text("json"),
    "m.textproto~": as_text("textproto"),
    "notes.txt": as_text("onnxtxt"),
    "from-powershell": as_text("json", "utf-16"),
    "input_0.pb": lambda model: model.graph.initializer[1].SerializeToString(),
    "m.gz": lambda model: gzip.compress(model.SerializeToString()),
    "m.bz2": lambda model: bz2.compress(as_text("json")(model)),
    "m.xz": lambda model: lzma.compress(model.SerializeToString()),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_file_that_points_at_the_data_protects_it(command, name):
    Path(name).write_bytes(COPIES[name](save_chain()))
    data, before = Path("m.onnx.data").read_bytes(), weights("m.onnx")
    assert "m.onnx.1.data" in command("rewrite", "m.onnx", "m.onnx", "--dim=n=2")
    assert (Path("m.onnx.data").read_bytes(), weights("m.onnx")) == (data, before)


@posix_only
@pytest.mark.parametrize(
    ("link", "to"), [(os.symlink, "m.onnx.data"), (os.symlink, "sub/copy"), (os.link, "m.onnx")]
)
def test_a_link_protects_the_data_too(command, link, to):
    save_chain()
    Path("sub").mkdir()
    shutil.copy("m.onnx", "sub/copy")
    link(to, "link")
    data = Path("m.onnx.data").read_bytes()
    command("rewrite", "m.onnx", "m.onnx")
    assert Path("m.onnx.data").read_bytes() == data


def test_a_file_that_only_names_the_data_does_not_protect_it(command):
    model = save_chain()
    save_chain(path="big_m.onnx")
    model.ClearField("graph")
    model.doc_string = "made from m.onnx.data"
    for name, content in {
        "m.onnx.sha256": b"0123  m.onnx.data\n",
        "export.py": b'flags = {"ir_version": 8, "location": "m.onnx.data"}\n',
        "config.json": b'{"graph": {"location": "m.onnx.data"}}',
        "described.onnx": model.SerializeToString(),
        "cut.gz": gzip.compress(b"m.onnx.data" * 99)[:20],
        "BZh": b"BZh is no archive",
        "empty": b"",
    }.items():
        Path(name).write_bytes(content)
    if os.name != "nt":
        os.mkfifo("pipe")
        for link, to in {"latest.onnx": "m.onnx", "loop": "loop", "dangling": "gone"}.items():
            Path(link).symlink_to(to)
    command("rewrite", "m.onnx", "m.onnx")
    assert [path.name for path in Path().glob("m.onnx*data")] == ["m.onnx.data"]


def test_only_the_start_of_an_unrelated_file_is_read(monkeypatch):
    monkeypatch.setattr(references, "_windows", None)
    rng = np.random.default_rng(0)
    for content in (bytes(50_000), b"location,graph\n" * 5000, *map(rng.bytes, [50_000] * 100)):
        Path("other").write_bytes(content)
        assert not references.locations_in(Path("other"))


@pytest.mark.parametrize("job", ["rewrite", "audit"])
def test_the_folder_is_not_listed_again_for_each_data_file(command, monkeypatch, job):
    listings = Counter()
    for count in (3, 30):
        Path(str(count)).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(str(count))
            save_chain(count, one_file=False)
            for lister in (os.listdir, os.scandir):
                patch.setattr(
                    os, lister.__name__, lambda p, f=lister, n=count: listings.update([n]) or f(p)
                )
            if job == "rewrite":
                command("rewrite", "m.onnx", "m.onnx")
            else:
                for index in range(count):
                    Path(f"w{index}").unlink()
                command("audit", "m.onnx", code=1)
    assert 0 < listings[30] <= listings[3]


def rewrite_in_place():
    assert main(["rewrite", "m.onnx", "m.onnx", "--dim=n=2"]) == 0


def overwrite_data():
    Path("m.onnx.data").write_bytes(Path("m.onnx.data").read_bytes()[::-1])
    # A file system's clock may not have ticked since the file was made.
    os.utime("m.onnx.data", (1, 1))


def remove_data():
    Path("m.onnx.data").unlink()


def before_first_call(monkeypatch, function, accident):
    module, name = function.rsplit(".", 1)
    original = getattr(__import__(module, fromlist=[name]), name)

    def interrupted(*arguments, **keywords):
        monkeypatch.setattr(function, original)
        accident()
        return original(*arguments, **keywords)

    monkeypatch.setattr(function, interrupted)


ACCIDENTS = [rewrite_in_place, overwrite_data, remove_data]


@pytest.mark.parametrize("accident", ACCIDENTS)
@pytest.mark.parametrize(
    ("words", "moment"),
    [
        (["audit", "m.onnx"], "storage.intake.audit"),
        (["rewrite", "m.onnx", "new/m.onnx"], "storage.intake.audit"),
        (["rewrite", "m.onnx", "new/m.onnx"], "storage.writer.read_span"),
        (["rewrite", "m.onnx", "new/m.onnx", "--min-size=9999"], "storage.writer.make_inline"),
        (["rewrite", "m.onnx", "m.onnx"], "workflows.rewrite.publish"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_changes_under_its_reader_stops_it(
    command, monkeypatch, words, moment, accident
):
    save_chain()
    before = weights("m.onnx")
    before_first_call(monkeypatch, f"ort_roundtrip.{moment}", accident)
    assert "m.onnx changed while it was being read" in command(*words, code=2)
    assert not list(Path().glob("new/*"))
    assert accident is not rewrite_in_place or weights("m.onnx") == before


def test_a_copy_over_an_old_model_is_whole_after_each_write(monkeypatch):
    old = save_chain(2) and weights("m.onnx")
    Path("new").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("new")
        new = save_chain(3) and weights("m.onnx")
    seen, write = [], publish.write_whole
    monkeypatch.setattr(
        publish, "write_whole", lambda *given: (write(*given), seen.append(weights("m.onnx")))
    )
    publish.publish_copy(Path("new/m.onnx"), Path("m.onnx"), ["m.onnx.data"])
    assert seen == [old, new, new, new]
    for path in filter(Path.is_file, Path().iterdir()):
        assert path.read_bytes() == Path("new", path).read_bytes()


def test_perf_does_not_overwrite_the_data_of_another_model(command):
    save_chain()
    save_chain(path="other.onnx")
    flags = ["-I", "-r", "1", "-u", "saved.onnx", "--opt_data", "other.onnx.data"]
    assert "another file beside" in command("perf", "m.onnx", *flags, code=2)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("newdir/", "Name the file to write"),
        ("newdir/.", "Name the file to write"),
        ("m.onnx/m.onnx", "is not a folder"),
        ("m" * 300, "Nothing was lost"),
    ],
    ids=lambda value: value[:20],
)
def test_a_place_that_cannot_take_a_model_is_refused_in_one_line(command, out, words):
    save_chain()
    (line,) = command("rewrite", "m.onnx", out, code=2).splitlines()
    assert words in line
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "m.onnx.data"]
