"""The worker carries values intact, and outlives whatever ORT does."""

import numpy as np
import pytest

from ort_roundtrip.runtime.environments import interpreter_for
from ort_roundtrip.runtime.worker import Worker, WorkerFault


@pytest.fixture(scope="module")
def worker():
    started = Worker(interpreter_for(None))
    yield started
    started.stop()


@pytest.mark.parametrize(
    "array",
    [
        np.array(7, np.int64),
        np.zeros((0, 3), np.float16),
        np.array([[np.nan, -0.0], [np.inf, 1]], np.float32).T,
        np.array(["", "line\r\nbreak", "重み"], object),
        np.frombuffer(b"\n\r\n\x1a" * 100_000, np.uint8),
    ],
    ids=["scalar", "empty", "transposed", "strings", "larger than a pipe"],
)
def test_array_comes_back_as_it_went(worker, array):
    np.testing.assert_array_equal(worker.call("result = x", 60, x=array), array, strict=True)


def test_what_the_runtime_prints_does_not_garble_the_reply(worker):
    assert worker.call("os.write(1, b'chatter'); result = 1", 60) == 1
    assert worker.log() == "chatter"


def test_telemetry_is_off(worker, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    worker.stop()
    assert worker.call("result = os.environ['ORT_DISABLE_TELEMETRY']", 60) == "1"


@pytest.mark.parametrize(
    ("script", "timeout", "symptom", "message"),
    [
        ("raise ValueError('bad')", 60, "error", "ValueError: bad"),
        ("os.write(2, b'last words'); os._exit(7)", 60, "crash", "exited with code 7\nlast words"),
        ("while True: pass", 0.1, "hang", "no answer within 0.1 s"),
    ],
    ids=["error", "crash", "hang"],
)
def test_next_call_works_after_a_fault(worker, script, timeout, symptom, message):
    with pytest.raises(WorkerFault, match=message) as fault:
        worker.call(script, timeout)
    assert fault.value.symptom == symptom
    assert worker.call("result = 1 + 1", 60) == 2
