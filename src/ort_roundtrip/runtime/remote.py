"""The worker's side: run scripts on request, in the interpreter that has the runtime.

This file runs under any Python that ORT supports, so it imports nothing from the package.
"""

from __future__ import annotations

import ctypes
import functools
import json
import os
import signal
import struct
import sys
from types import CodeType
from typing import IO, Any

import numpy as np

# Below this, looking for an earlier copy costs more than sending the array.
_SMALLEST_KEPT = 1 << 14
_MOST_KEPT = 1 << 27


class Channel:
    """A channel sends JSON and then each array's bytes, as a pickle needs equal numpy versions.

    Most of a case's sessions give the same outputs, and those can be megabytes. So an array that is
    bit for bit one sent before goes as that one's number, and arrives as the same object.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self.forget()

    def forget(self) -> None:
        """Drop the remembered arrays. Both ends must do so between the same two messages."""
        # Copies, since an output may live in memory that its session reuses or frees.
        self._sent: list[tuple[dict[str, Any], bytes]] = []
        self._received: list[Any] = []

    def send(self, message: Any) -> None:
        blobs: list[bytes] = []
        header = json.dumps(message, default=lambda value: self._describe(value, blobs)).encode()
        self._outgoing.writelines([struct.pack("<Q", len(header)), header, *blobs])
        self._outgoing.flush()

    def receive(self) -> Any:
        (length,) = struct.unpack("<Q", self._read(8))
        return json.loads(self._read(length), object_hook=self._restore)

    def _describe(self, value: Any, blobs: list[bytes]) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return f"<{type(value).__name__}>"
        about = {"$shape": value.shape, "dtype": value.dtype.str}
        if value.dtype.kind in "OU":
            return {**about, "strings": value.ravel().tolist()}
        for number, (earlier, data) in enumerate(self._sent):
            # The lengths are equal, and unlike ==, startswith compares with an array in place.
            if earlier == about and data.startswith(value.ravel().view("uint8").data):
                return {**about, "repeats": number}
        blobs.append(value.tobytes())
        room = _MOST_KEPT - sum(len(data) for _, data in self._sent)
        is_kept = _SMALLEST_KEPT <= value.nbytes <= room
        if is_kept:
            self._sent.append((about, blobs[-1]))
        return {**about, "bytes": value.nbytes, "keep": is_kept}

    def _restore(self, about: dict[str, Any]) -> Any:
        if "$shape" not in about:
            return about
        if "strings" in about:
            return np.array(about["strings"], object).reshape(about["$shape"])
        if "repeats" in about:
            return self._received[about["repeats"]]
        array = np.frombuffer(self._read(about["bytes"]), about["dtype"]).reshape(about["$shape"])
        if about["keep"]:
            self._received.append(array)
        return array

    def _read(self, count: int) -> bytes:
        data = self._incoming.read(count)
        if len(data) < count:
            raise EOFError
        return data


def run(session: Any, feed: dict[str, Any], widen: bool = False) -> dict[str, Any]:
    """Return the outputs by name. A type that numpy lacks comes as bits, unless widened."""
    import onnxruntime as ort

    def whole(name: str, kind: str) -> Any:
        """Rebuild a sequence or a map from its parts in the feed, or bfloat16 from float32."""
        if kind.startswith("seq("):
            items: list[Any] = []
            while any(key.startswith(item := f"{name}[{len(items)}]") for key in parts):
                items.append(whole(item, kind[4:]))
            return items
        if kind.startswith("map("):
            keys, values = (parts.pop(f"{name}[{part}]").tolist() for part in ("keys", "values"))
            return dict(zip(keys, values))  # noqa: B905 (Python 3.9)
        if kind.startswith("tensor(bfloat16"):
            high = np.array(parts.pop(name).view("uint32") >> 16, "uint16")
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(high, 16)
        return parts.pop(name)

    def bits(value: Any) -> int:
        """Return the bits of one element, or 0 if numpy has the type."""
        kind = value.type.removeprefix("tensor(").removeprefix("u")
        widths = {"bfloat16": 16, "float8": 8, "float6e": 6, "float4": 4, "int4": 4, "int2": 2}
        return next((width for name, width in widths.items() if kind.startswith(name)), 0)

    parts, unusual = dict(feed), ("seq(", "map(", "tensor(bfloat16")
    declared = [value for value in session.get_inputs() if value.type.startswith(unusual)]
    feed = {**{value.name: whole(value.name, value.type) for value in declared}, **parts}
    outputs: dict[str, Any] = {}
    if names := [value.name for value in session.get_outputs() if not bits(value)]:
        outputs.update(zip(names, session.run(names, feed)))  # noqa: B905 (Python 3.9)
    for value in filter(bits, session.get_outputs()):
        wrapped = {
            name: each if isinstance(each, ort.OrtValue) else ort.OrtValue.ortvalue_from_numpy(each)
            for name, each in feed.items()
        }
        (tensor,) = session.run_with_ort_values([value.name], wrapped)
        count = int(np.prod(tensor.shape()))
        raw = ctypes.string_at(tensor.data_ptr(), (count * bits(value) + 7) // 8) if count else b""
        elements = np.frombuffer(raw, "uint16" if bits(value) == 16 else "uint8")
        if bits(value) < 8:
            stream = np.unpackbits(elements, count=count * bits(value), bitorder="little")
            elements = np.packbits(stream.reshape(count, bits(value)), axis=1, bitorder="little")
        if widen and bits(value) == 16:
            elements = (elements.astype("uint32") << 16).view("float32")
        outputs[value.name] = elements.reshape(tensor.shape())
    return outputs


def _is_as_an_index_gave_it(distribution: Any) -> bool:
    # An installer notes a file, folder or URL. PyPI takes no wheel that is tagged plain "linux".
    if distribution.read_text("direct_url.json") is not None:
        return False
    if "-linux_" in (distribution.read_text("WHEEL") or ""):
        return False
    # Developers also copy the library that they built over an installed one.
    libraries = [file for file in distribution.files if file.parts[:2] == ("onnxruntime", "capi")]
    return all(
        file.size in (None, file.locate().stat().st_size)
        for file in libraries
        if file.locate().exists()
    )


def _processor() -> str:
    """Return the processor's name with its numbers, as a VM gives several generations one name."""
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:  # noqa: PTH123
            about = {k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        return f"{about['model name']} (family {about['cpu family']}, model {about['model']})"
    except (OSError, KeyError):
        return ""


def _describe_runtime() -> dict[str, Any]:
    import importlib.metadata
    import platform

    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    owners = {
        found.metadata["Name"]: found.version if _is_as_an_index_gave_it(found) else None
        for found in importlib.metadata.distributions()
        # From the start of a line, as onnxscript has a subpackage of that name.
        if "\nonnxruntime/__init__.py," in "\n" + (found.read_text("RECORD") or "")
        and os.path.realpath(str(found.locate_file("onnxruntime")))
        == os.path.realpath(ort.__path__[0])
    }
    return {
        "distributions": sorted(owners),
        "index_version": next(iter(owners.values()), None),
        "version": ort.__version__,
        "providers": ort.get_available_providers(),
        "environment": {
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
            "numpy": np.__version__,
            "processor": _processor() or platform.processor(),
        },
    }


def _fill_new_memory(byte: int) -> None:
    """Have glibc fill each block that it hands out or takes back. With 0 it stops."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        perturb = -6
        mallopt(perturb, byte)


@functools.lru_cache(maxsize=512)
def _compiled(script: str) -> CodeType:
    return compile(script, "<string>", "exec")


def serve() -> None:
    # The replies get the real stdout to themselves, so that what ORT prints cannot garble them.
    channel = Channel(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # Ctrl-C reaches every process of a terminal. A worker that died of it could pass for a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    home = os.getcwd()  # noqa: PTH109
    shared = {"describe_runtime": _describe_runtime, "run": run, "os": os, "np": np}
    shared.update(compiled=_compiled, fill_new_memory=_fill_new_memory)
    names: dict[str, Any] = dict(shared)
    while True:
        try:
            request = channel.receive()
        except EOFError:
            return
        if request["reset"]:
            names.clear()
            names.update(shared)
            channel.forget()
        names.update(request["values"])
        try:
            exec(_compiled(request["script"]), names)
            reply = {"result": names.pop("result", None)}
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        # Windows cannot rename or remove a process's working folder.
        os.chdir(home)
        channel.send(reply)


if __name__ == "__main__":
    serve()
