"""Functions that a standalone script carries, if it calls them."""

import ctypes
import os
import subprocess
import sys
import tempfile
import timeit
from typing import Any

import onnx


def tensors_in(message: Any, name: str = "") -> Any:
    """Yield each tensor at any depth, after its name in the graph and its external-data keys."""
    if isinstance(message, onnx.TensorProto):
        yield name or message.name, {e.key: e.value for e in message.external_data}, message
    elif hasattr(message, "ListFields"):
        if isinstance(message, (onnx.NodeProto, onnx.GraphProto)):
            name = message.output[0] if isinstance(message, onnx.NodeProto) else ""
        for field, value in message.ListFields():
            for item in ([value] if field.has_presence else value) if field.message_type else ():
                yield from tensors_in(item, name)


def spans_of(path: str) -> Any:
    """Return the file, start and end of each external tensor and pre-pack."""
    spans = set()
    for _, keys, _ in tensors_in(onnx.load(path, load_external_data=False)):
        blobs = [(keys.get("offset", 0), keys.get("length", 0))] if keys else []
        for pack in (value for key, value in keys.items() if key.startswith("prepacked")):
            blobs += [blob.split(";")[:2] for blob in pack.split("|")[1:]]
        file = os.path.join(os.path.dirname(path), keys.get("location", ""))
        spans |= {(file, int(start), int(start) + int(length)) for start, length in blobs}
    return sorted(spans)


def check_spans(path: str, allows_gaps: bool = True) -> None:
    ends: dict[str, int] = {}
    for file, start, end in spans_of(path):
        assert os.path.isfile(file), f"a tensor points at {file}, which does not exist"
        assert end <= os.path.getsize(file), f"a tensor ends at {end}, past the end of {file}"
        gap, ends[file] = start - ends.get(file, 0), max(end, ends.get(file, 0))
        assert start == end or gap >= 0, f"tensors overlap at {start} in {file}"
        assert allows_gaps or gap < min(start & -start or 1, 65536), f"{file} has {gap} idle bytes"
    assert allows_gaps or all(os.path.getsize(f) == ends[f] for f in ends), "idle bytes at the end"


def bytes_of(path: str, name: str) -> Any:
    """Yield the bytes of each tensor of that name."""
    for known_as, keys, tensor in tensors_in(onnx.load(path, load_external_data=False)):
        if known_as == name and keys:
            with open(os.path.join(os.path.dirname(path), keys["location"]), "rb") as stream:
                stream.seek(int(keys.get("offset", 0)))
                yield stream.read(int(keys.get("length", -1)))
        elif known_as == name and tensor.data_type == tensor.STRING:
            yield repr(list(tensor.string_data)).encode()
        elif known_as == name:
            yield onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data


def check_cost(measure: Any, openers: Any, metric: str, margin: float, recorded: Any) -> None:
    """Hold the second way to open a session to the cost of the first.

    Hold an only way to its cost in the Python that the command line names, or else to `recorded`.
    """
    if "--measure" in sys.argv:
        print(measure(openers[0], metric))
        raise SystemExit
    new, pythons = measure(openers[-1], metric), [sys.executable] if openers[1:] else sys.argv[1:]
    if pythons:
        recorded = float(subprocess.check_output([pythons[0], __file__, "--measure"]).split()[-1])
    elif recorded is None:
        raise SystemExit(f"{metric}: {new:g} s. To compare, name the faster runtime's Python.")
    print(f"{metric}: {new:g} against {recorded:g}")
    assert new <= recorded * margin, f"{metric} has grown from {recorded:g} to {new:g}"


def run_once(session: Any, feed: Any) -> None:
    try:
        session.run(None, feed)
    except RuntimeError as error:
        # It has run, but numpy lacks the type of an output.
        if "numpy" not in str(error).lower():
            raise


def seconds(opener: Any, metric: str, feed: Any) -> float:
    session = opener()
    runs = {"first-run": lambda: run_once(opener(), feed), "run": lambda: run_once(session, feed)}
    timer = timeit.Timer(runs.get(metric, opener))
    return min(timer.repeat(repeat=max(3, min(50, int(0.05 / timer.timeit(1)))), number=1))


def peak_memory(opener: Any, metric: str, feed: Any) -> int:
    """Return the growth of the peak resident memory, as Linux gives it."""

    def peak(reset: bool) -> int:
        with open("/proc/self/clear_refs", "w") as counters:
            counters.write("5" * reset)
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])

    # Have the code resident, and large blocks freed at once, as they are at first.
    libc = ctypes.CDLL(None)
    libc.mallopt(-3, 1 << 17)
    run_once(opener(), feed)
    libc.malloc_trim(0)
    idle, session = peak(reset=True), opener()
    if metric == "run-memory":
        peak(reset=True)
        run_once(session, feed)
    return peak(reset=False) - idle


def saved_size(opener: Any, metric: str) -> int:
    """Return the bytes or the nodes of the optimized model."""

    def count(graph: Any) -> int:
        inner = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        return len(graph.node) + sum(map(count, inner))

    def saving(options: Any) -> None:
        options.optimized_model_filepath = os.path.join(folder, "model.onnx")
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "saved.data")

    with tempfile.TemporaryDirectory() as folder:
        opener(saving)
        if metric == "saved-bytes":
            return sum(os.path.getsize(os.path.join(folder, name)) for name in os.listdir(folder))
        return count(onnx.load(os.path.join(folder, "model.onnx"), load_external_data=False).graph)
