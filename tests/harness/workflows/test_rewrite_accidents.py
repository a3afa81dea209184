"""Whenever `rewrite` is killed or runs out of room, a whole model is there."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import traceback
from itertools import count
from pathlib import Path

import filelock
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from ort_roundtrip.cli import main

resource = pytest.importorskip("resource", reason="the accidents are staged with POSIX calls")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

RNG = np.random.default_rng(0)
WEIGHTS = {"a": RNG.random(5, np.float32), "b": RNG.random(300_000, np.float32)}


@pytest.fixture(params=["m.onnx", "other/m.onnx"], ids=["in-place", "over-another"])
def command(request, tmp_path, monkeypatch):
    """Each changes the layout of `m.onnx`, under a data file's name that is in use."""
    monkeypatch.chdir(tmp_path)
    return ["rewrite", request.param, "m.onnx", "--shape=x=1", "--no-verify"]


def set_up():
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    Path("other").mkdir()
    for path in ("other/m.onnx", "m.onnx"):
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["" : 17]> g (float[n] x) => (float[m] y)'
            "{ y = Concat<axis = 0>(x, a, b) }"
        )
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
        name = "m.onnx.data" if path == "m.onnx" else "weights"
        onnx.save(model, path, save_as_external_data=True, location=name, size_threshold=0)


def whole_model(path="m.onnx"):
    """ "old" or "new", as onnx's own loader reads it."""
    graph = onnx.load(path).graph
    for tensor in graph.initializer:
        np.testing.assert_array_equal(numpy_helper.to_array(tensor), WEIGHTS[tensor.name])
    return "old" if graph.input[0].type.tensor_type.shape.dim[0].dim_param else "new"


def in_child(command, prepare):
    """The exit code, or the signal's number negated. A fork spares each run the imports."""
    if (child := os.fork()) == 0:
        code = 70
        try:
            # pytest captures these in files, which a limit on file size would break.
            sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
            prepare()
            code = main(command)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def at_file_operation(number, accident):
    """Just before that creation, rename or removal of a file."""
    numbers = count()

    def hook(event, arguments):
        creates = event == "open" and arguments[2] & os.O_CREAT
        if (creates or event in ("os.rename", "os.remove")) and next(numbers) == number:
            accident()

    return lambda: sys.addaudithook(hook)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_an_accident_at_any_file_operation_leaves_a_whole_model(command):
    seen = set()
    for number in count():
        set_up()
        code = in_child(command, at_file_operation(number, kill))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        seen.add(whole_model())
        assert (main(command), whole_model()) == (0, "new")
        assert not list(Path().glob(".*"))
        set_up()
        assert in_child(command, at_file_operation(number, no_space)) in (0, 2)
        assert whole_model() in ("old", "new")
        assert whole_model("other/m.onnx") == "old"
    assert seen == {"old", "new"}


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "refused"])
def test_a_write_that_ends_midway_leaves_the_old_model(command, is_killed):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    set_up()
    assert in_child(command, limit) == (-signal.SIGXFSZ if is_killed else 2)
    assert whole_model() == "old"
    assert [p.stat().st_size for p in Path().glob(".*.partial")] == [600_000] * is_killed


def test_a_disk_that_really_is_full(command):
    """A file system of 2 MB, which only this one shell sees."""
    set_up()
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=2m tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], check=False).returncode:
        pytest.skip("this user may not mount a file system")
    script = (
        f'{mount} && cp m.onnx* disk && ln -s ../other disk && cd disk && "$@"; cp -a . ../after'
    )
    words = [*private, script, "sh", sys.executable, "-m", "ort_roundtrip", *command]
    ran = subprocess.run(words, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    assert "No space left on device. Nothing was lost" in ran.stderr
    assert whole_model("after/m.onnx") == "old"
    assert sorted(path.name for path in Path("after").iterdir()) == [
        "m.onnx",
        "m.onnx.data",
        "other",
    ]


def test_two_rewrites_of_one_file_do_not_mix(command, capsys):
    set_up()
    with filelock.FileLock(".m.onnx.lock"):
        assert main(command) == 2
    assert "Another rewrite" in capsys.readouterr().err
    assert whole_model() == "old"
