"""Functions whose source goes into standalone scripts.

They may use only os, numpy, onnx, and the comparison that a script carries too.
"""

import os
from typing import Any

import numpy as np
import onnx

from ort_roundtrip.engine.compare import Tolerance, first_difference


def check_outputs(outputs: Any, expected: Any, allowed: Any, unsteady: Any) -> None:
    def tolerance(name: str, want: Any) -> Tolerance:
        return Tolerance(*allowed.get(name, ()))

    for index, got in outputs:
        found = index in expected and first_difference(expected[index], got, tolerance, unsteady)
        assert not found, found


def check_speed(openers: Any, run: Any, metric: str, margin: float) -> None:
    """Given one way to open a session, print its time. Given two, the second is no slower."""
    from time import perf_counter

    def seconds(opener: Any) -> float:
        marks = [perf_counter()]
        session = opener()
        for _ in range(6):
            marks.append(perf_counter())
            run(session)
        load, first, *steady = np.diff([*marks, perf_counter()])
        first += load if len(openers) == 2 else 0
        return float({"load": load, "first-run": first, "run": np.median(steady)}[metric])

    rounds = np.array([[seconds(opener) for opener in openers] for _ in range(30)])
    for opener, median in zip(openers, np.median(rounds, axis=0)):  # noqa: B905 (Python 3.9)
        print(f"{metric}, {opener.__name__}: {median * 1000:.3f} ms")
    if len(openers) == 1:
        raise SystemExit("Run this on the faster runtime too, and compare the two times.")
    ratio = np.median(rounds[:, 1] / rounds[:, 0])
    assert ratio <= margin, f"{metric} takes {ratio:.2f} times as long after the step"


def tensors_in(message: Any, name: str = "") -> Any:
    """Each tensor at any depth, after the name that the graph knows it by."""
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
