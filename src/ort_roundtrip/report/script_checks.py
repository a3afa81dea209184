"""Functions whose source goes into standalone scripts.

They may use only os, numpy, onnx, and `arrays`, which a script carries too.
"""

import os
from typing import Any

import numpy as np
import onnx

from ort_roundtrip.values.arrays import arrays


def check_output(runs: Any, expected: Any, name: str, rtol: float, atol: float) -> None:
    want = dict(arrays(expected)).get(name)
    for got in (dict(arrays(outputs)).get(name) for outputs in runs):
        assert got is not None, f"{name} is missing"
        assert want is not None, f"{name} was not expected"
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{got.dtype}{got.shape}"
        if want.dtype.kind == "f" or (want.dtype.kind in "iu" and want.itemsize == 1):
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(got, want)


def tensors_in(message: Any, name: str = "") -> Any:
    """Yield each tensor at any depth, after the name that the graph knows it by."""
    if isinstance(message, onnx.TensorProto):
        yield name or message.name, message
    elif hasattr(message, "ListFields"):
        if isinstance(message, onnx.NodeProto | onnx.GraphProto):
            name = message.output[0] if isinstance(message, onnx.NodeProto) else ""
        for field, value in message.ListFields():
            if field.message_type:
                for item in [value] if hasattr(value, "ListFields") else value:
                    yield from tensors_in(item, name)


def check_layout(path: str, problem: str, name: str, before: str) -> None:
    """Look for one kind of problem in the tensor `name`. `before` is the model that was saved."""

    def places(model_path: str) -> Any:
        for known_as, tensor in tensors_in(onnx.load(model_path, load_external_data=False)):
            keys = {entry.key: entry.value for entry in tensor.external_data}
            file = os.path.join(os.path.dirname(model_path), keys.get("location", ""))
            yield known_as, tensor, keys, file

    def contents(model_path: str) -> Any:
        for known_as, tensor, keys, file in places(model_path):
            if known_as == name and keys:
                count = int(keys.get("length", -1))
                yield np.fromfile(file, "uint8", count, offset=int(keys.get("offset", 0))).tobytes()
            elif known_as == name:
                yield onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data

    def size(model_path: str) -> int:
        return sum(map(os.path.getsize, {file for _, _, keys, file in places(model_path) if keys}))

    if problem in ("changed", "lost"):
        after = list(contents(path))
        assert after, f"{name} is gone"
        assert all(any(b.startswith(a) for b in contents(before)) for a in after), f"{name} changed"
    if problem in ("invalid", "repeated"):
        onnx.checker.check_model(path)
    if problem == "growth":
        assert size(path) <= size(before), f"the data grew from {size(before)} to {size(path)}"
    spans = []
    for known_as, tensor, keys, file in places(path):
        blobs = [(keys.get("offset", 0), keys.get("length", 0))] if keys else []
        for pack in (value for key, value in keys.items() if key.startswith("prepacked")):
            blobs += [blob.split(";")[:2] for blob in pack.split("|")[1:]]
        spans += [(file, int(start), int(start) + int(length)) for start, length in blobs]
        if known_as == name:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            packed = {"int2": 2, "int4": 4, "float4": 4, "float6": 6}
            bits = packed.get(dtype.name.lstrip("u").partition("_")[0], 8 * dtype.itemsize)
            is_wrong = {
                "length": int(keys.get("length", 0)) != (int(np.prod(tensor.dims)) * bits + 7) // 8,
                "inline": not keys,
                "external": bool(keys),
                "unpacked": "prepacked_0" not in keys,
                "unaligned": int(keys.get("offset", 0)) % 4096 != 0,
                "outside": os.path.isabs(keys.get("location", "")) or ".." in file,
            }
            assert not is_wrong.get(problem), f"{name} is {problem}: {keys}"
    ends: dict[str, int] = {}
    for file, start, end in sorted(set(spans)):
        assert os.path.isfile(file), f"a tensor points at {file}, which does not exist"
        assert end <= os.path.getsize(file), f"a tensor ends at {end}, past the end of {file}"
        assert start == end or start >= ends.get(file, 0), f"tensors overlap at {start} in {file}"
        if problem == "unreferenced":
            gap = start - ends.get(file, 0)
            assert gap <= 0 or gap < min(start & -start, 65536), f"{gap} unused bytes in {file}"
        ends[file] = max(end, ends.get(file, 0))
    if problem == "unreferenced":
        assert size(path) == sum(ends.values()), "a data file ends in unused bytes"


def check_cost(openers: Any, feed: Any, metric: str, margin: float, recorded: Any) -> None:
    """Given two ways to open a session, the second costs no more. Given one, it costs no more
    than in the Python that the command line names, or else than was `recorded` there.
    """
    import subprocess
    import sys

    def cost_in(python: str, index: int) -> float:
        command = [python, os.path.abspath(__file__), "--measure", str(index)]
        return float(subprocess.check_output(command).split()[-1])

    if "--measure" in sys.argv:
        print(cost_of(openers[int(sys.argv[-1])], feed, metric))
        raise SystemExit
    new = cost_of(openers[-1], feed, metric)
    if len(openers) == 1 and len(sys.argv) == 1 and recorded is None:
        raise SystemExit(f"{metric}: {new:g} s. To compare, name the faster runtime's Python.")
    pythons = [sys.executable] if len(openers) == 2 else sys.argv[1:]
    old = cost_in(pythons[0], 0) if pythons else recorded
    print(f"{metric}: {new:g} against {old:g}")
    assert new <= old * margin, f"{metric} has grown from {old:g} to {new:g}"


def cost_of(opener: Any, feed: Any, metric: str) -> float:
    """Seconds, bytes or nodes. The memory is read as Linux gives it."""
    import tempfile
    import timeit

    def peak() -> int:
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])

    def run(session: Any) -> None:
        try:
            session.run(None, feed)
        except RuntimeError as error:
            # It has run, but numpy lacks the type of an output.
            if "numpy" not in str(error).lower():
                raise

    def plain() -> Any:
        return opener(lambda options: None)

    if metric in ("load", "first-run", "run"):
        session = plain()
        actions = {"load": plain, "first-run": lambda: run(plain()), "run": lambda: run(session)}
        timer = timeit.Timer(actions[metric])
        return min(timer.repeat(repeat=max(3, min(50, int(0.05 / timer.timeit(1)))), number=1))
    if metric.endswith("memory"):
        import ctypes

        # Have the code resident, and large blocks freed at once, as they are at first.
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 1 << 17)
        run(plain())
        libc.malloc_trim(0)
        with open("/proc/self/clear_refs", "w") as counters:
            counters.write("5")
        idle, session = peak(), plain()
        if metric == "run-memory":
            with open("/proc/self/clear_refs", "w") as counters:
                counters.write("5")
            run(session)
        return peak() - idle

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
        import onnx

        return count(onnx.load(os.path.join(folder, "model.onnx"), load_external_data=False).graph)
