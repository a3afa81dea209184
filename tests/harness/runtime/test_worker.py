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


def test_repeated_array_is_sent_once_and_one_changed_bit_is_no_repeat(worker):
    first = worker.call("result = x = np.zeros((2, 50_000), 'float32')", 60, reset=True)
    assert worker.call("result = x.copy()", 60) is first
    # In place, as a session may reuse an output's memory. -0.0 even compares equal to 0.0.
    changed = worker.call("x[-1, -1] = -0.0; result = x", 60)
    assert np.signbit(changed).sum() == 1
    assert not np.signbit(first).any()


@pytest.mark.parametrize("other", ["x.reshape(2, -1)", "x.view('int32')", "x[:-1]"])
def test_same_bytes_in_another_form_are_no_repeat(worker, other):
    x = worker.call("result = x = np.zeros(100_000, 'float32')", 60, reset=True)
    want = eval(other, {"x": x})
    np.testing.assert_array_equal(worker.call(f"result = {other}", 60), want, strict=True)


@pytest.mark.parametrize("ending", ["reset", "restart"])
def test_repeats_stay_in_step_after_a_new_start(worker, ending):
    old, new = np.arange(100_000), -np.arange(100_000)
    worker.call("result = x", 60, reset=True, x=old)
    if ending == "restart":
        worker.stop()
    for reset, array in [(ending == "reset", new), (False, old), (False, new), (False, old)]:
        np.testing.assert_array_equal(worker.call("result = x", 60, reset=reset, x=array), array)
