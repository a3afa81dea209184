"""The worker's side: run scripts on request, in the interpreter that has the runtime.

This file runs under any Python that ORT supports, so it imports nothing from the package.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import struct
import sys
from typing import IO, Any

import numpy as np


def send(stream: IO[bytes], message: Any) -> None:
    """JSON, then each array's bytes. Unlike a pickle, that works between numpy versions."""
    blobs: list[bytes] = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return f"<{type(value).__name__}>"
        about = {"$shape": value.shape, "dtype": value.dtype.str}
        if value.dtype.kind in "OU":
            return {**about, "strings": value.ravel().tolist()}
        blobs.append(value.tobytes())
        return {**about, "bytes": value.nbytes}

    header = json.dumps(message, default=describe).encode()
    stream.writelines([struct.pack("<Q", len(header)), header, *blobs])
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    def read(count: int) -> bytes:
        data = stream.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def restore(about: dict[str, Any]) -> Any:
        if "$shape" not in about:
            return about
        if "strings" in about:
            return np.array(about["strings"], object).reshape(about["$shape"])
        return np.frombuffer(read(about["bytes"]), about["dtype"]).reshape(about["$shape"])

    return json.loads(read(struct.unpack("<Q", read(8))[0]), object_hook=restore)


def run(session: Any, feed: dict[str, Any]) -> dict[str, Any]:
    """Outputs by name. A type that numpy lacks comes as the raw bytes of its tensor."""
    import onnxruntime as ort

    def bits(value: Any) -> int:
        widths = {"bfloat16": 16, "float8": 8, "int4": 4, "float4": 4}
        return next((width for name, width in widths.items() if name in value.type), 0)

    outputs: dict[str, Any] = {}
    if names := [value.name for value in session.get_outputs() if not bits(value)]:
        outputs.update(zip(names, session.run(names, feed)))  # noqa: B905 (Python 3.9)
    for value in filter(bits, session.get_outputs()):
        wrapped = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        (tensor,) = session.run_with_ort_values([value.name], wrapped)
        count = int(np.prod(tensor.shape()))
        raw = ctypes.string_at(tensor.data_ptr(), (count * bits(value) + 7) // 8) if count else b""
        elements = np.frombuffer(raw, "uint16" if bits(value) == 16 else "uint8")
        if bits(value) == 4:
            elements = np.stack([elements & 15, elements >> 4], axis=1).ravel()[:count]
        outputs[value.name] = elements.reshape(tensor.shape())
    return outputs


def _describe_runtime() -> dict[str, Any]:
    import importlib.metadata
    import platform

    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    owners = {
        found.metadata["Name"]: found.read_text("direct_url.json") is None
        for found in importlib.metadata.distributions()
        if "onnxruntime/__init__.py," in (found.read_text("RECORD") or "")
        and os.path.realpath(str(found.locate_file("onnxruntime")))
        == os.path.realpath(ort.__path__[0])
    }
    return {
        "distributions": sorted(owners),
        "from_index": bool(owners) and all(owners.values()),
        "version": ort.__version__,
        "providers": ort.get_available_providers(),
        "environment": {
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
            "numpy": np.__version__,
        },
    }


def serve() -> None:
    # The replies get the real stdout to themselves, so that what ORT prints cannot garble them.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Ctrl-C reaches every process of a terminal. A worker that died of it could pass for a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    home = os.getcwd()  # noqa: PTH109
    shared = {"describe_runtime": _describe_runtime, "run": run, "os": os, "np": np}
    names: dict[str, Any] = dict(shared)
    while True:
        try:
            request = receive(sys.stdin.buffer)
        except EOFError:
            return
        if request["reset"]:
            names.clear()
            names.update(shared)
        names.update(request["values"])
        try:
            exec(request["script"], names)
            reply = {"result": names.pop("result", None)}
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        # Windows cannot rename or remove a process's working folder.
        os.chdir(home)
        send(replies, reply)


if __name__ == "__main__":
    serve()
