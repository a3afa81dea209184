"""Under pytest-xdist, what each worker finds reaches the controller."""

import io
import zipfile

import pytest

from ort_roundtrip.plugin import relay
from ort_roundtrip.values.files import read_case
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import Build

TWO_TESTS = ("-k", "test_threshold_holds_to_the_byte and (1024-0 or 1024-1)")
# It notes which models each worker has loaded.
NAMES_ITS_MODEL = """
    import zlib

    def on_load(session):
        name = zlib.crc32(session.model.SerializeToString())
        with open(os.path.join({log!r}, os.environ["PYTEST_XDIST_WORKER"]), "a") as stream:
            print(name, file=stream)
"""


def test_parallel_workers_give_one_report(plant, off_by_one, shell):
    ran = shell.command("run", f"--ort={plant(off_by_one)}", "-n", "2", *TWO_TESTS)
    (finding,) = ran.new_findings
    assert (ran.out / finding["bundle"] / "reproduce.py").is_file()
    assert ran.report["cases"] == {"passed": 0, "failed": 2, "known": 0, "old": 0, "unsupported": 0}
    assert finding["count"] == len(ran.report["failed_tests"]) == 2
    assert ran.output.count("2 cases: ") == 1


@pytest.mark.slow
def test_worker_with_its_own_folder_sends_its_bundles(plant, off_by_one, shell, loopback_worker):
    python = plant(off_by_one)
    words = ("run", f"--ort={python}", "-d", "--tx", loopback_worker.spec, *TWO_TESTS)
    # Twice, because one server takes run after run in the same process.
    for _ in range(2):
        ran = shell.command(*words)
        assert ran.code == 1, ran.output
        bundle = ran.out / ran.new_findings[0]["bundle"]
        assert len(read_case(bundle / "case.json").steps) == 2
        assert f"replay {bundle.relative_to(shell.folder)}" in ran.output
    assert shell.run(python, bundle / "reproduce.py").code == 1
    assert not list(loopback_worker.folder.rglob("bundles"))
    assert not list(loopback_worker.scratch.glob("ort-*"))


@pytest.mark.slow
def test_worker_elsewhere_finds_a_file_that_was_named_from_here(shell, loopback_worker):
    (shell.folder / "mine.onnxtxt").write_text(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[n] x) => (float[n] y) {y = Relu(x)}'
    )
    tests = ("-k", "mine.onnxtxt and prepacked and not timings")
    words = ("--ort-model", "mine.onnxtxt", "-d", "--tx", loopback_worker.spec, *tests)
    ran = shell.command("run", *words)
    assert ran.code == 0, ran.output


@pytest.mark.slow
def test_each_worker_searches_other_cases(plant, shell, tmp_path_factory):
    log = tmp_path_factory.mktemp("log")
    python = plant(NAMES_ITS_MODEL.format(log=str(log)))
    ran = shell.command("run", f"--ort={python}", "--ort-explore=3", "--ort-seed=1", "-n", "2")
    first, second = (path.read_text().split()[0] for path in log.iterdir())
    assert first != second, ran.output
    assert " of 3 s: " in ran.output, "the controller showed no progress"


def sent(out):
    messages = []
    relay.Sender(out, messages.append).flush(Report(1, Build("onnxruntime", "1", "CPU")))
    return messages


def received(out, messages):
    receiver, report = relay.Receiver(out), Report(1, Build("onnxruntime", "1", "CPU"))
    for message in [*messages, relay.END]:
        receiver.receive(message)
    receiver.merge_into(report)
    return report


def test_large_bundle_travels_in_pieces(tmp_path):
    content = bytes(range(256)) * 40_000
    (tmp_path / "there/bundles/ab12/files").mkdir(parents=True)
    (tmp_path / "there/bundles/ab12/files/données.bin").write_bytes(content)
    messages = sent(tmp_path / "there")
    assert max(len(payload) for _, payload in messages) < len(content) / 2
    assert received(tmp_path / "here", messages).warnings == []
    assert (tmp_path / "here/bundles/ab12/files/données.bin").read_bytes() == content


@pytest.mark.parametrize("ending", [[], [("bundle", "../escaped")]], ids=["cut-off", "bad-name"])
def test_bundle_that_does_not_arrive_whole_leaves_nothing(tmp_path, ending):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("bundle.json", "{}")
    report = received(tmp_path, [("bytes", stream.getvalue()), *ending])
    assert list(tmp_path.rglob("*")) == [tmp_path / "bundles"]
    assert len(report.warnings) == len(ending)
