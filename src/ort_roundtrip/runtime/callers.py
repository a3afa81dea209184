"""Ways to call a session, other than one plain run after another.

The worker and a bundle's script get each function's source, so it may use only numpy and `run`.
Each returns a pair for every run: the index of its inputs, and its outputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_roundtrip.runtime.remote import run

Runs = list[tuple[int, dict[str, Any]]]


def run_bound(session: Any, feeds: list[dict[str, Any]], indices: list[int]) -> Runs:
    """Run through one IOBinding, with one buffer for each value whatever its shape.

    The outputs are read from those buffers, which are spoilt before each run.
    """
    plain = {index: run(session, feeds[index]) for index in indices}
    kinds = {output.name: output.type for output in session.get_outputs()}
    numbers = ("float", "double", "float16", "bool", "int8", "int16", "int32", "int64")
    bindable = [f"tensor({sign}{number})" for sign in ("", "u") for number in numbers]
    names = [name for name, kind in kinds.items() if kind in bindable]
    inputs = {name: [feeds[index][name] for index in indices] for name in feeds[indices[0]]}
    results = {name: [plain[index][name] for index in indices] for name in names}
    binding, runs = session.io_binding(), []
    sides = [
        (bind, name, arrays, np.empty(max(array.size for array in arrays) + 1, arrays[0].dtype))
        for bind, side in ((binding.bind_input, inputs), (binding.bind_output, results))
        for name, arrays in side.items()
    ]
    for turn, index in list(enumerate(indices)) * 2:
        views = {}
        for bind, name, arrays, buffer in sides:
            buffer.view("uint8")[:] = 0x41
            views[name] = view = buffer[: arrays[turn].size].reshape(arrays[turn].shape)
            if bind == binding.bind_input:
                view[...] = arrays[turn]
            bind(name, "cpu", 0, buffer.dtype.type, view.shape, buffer.ctypes.data)
        if names:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        runs.append((index, {**plain[index], **{name: views[name].copy() for name in names}}))
    return runs


def run_served(
    session: Any, feeds: list[dict[str, Any]], indices: list[int], cache: dict[str, str], keep: bool
) -> Runs:
    """Feed each run's presents to the next run, as the pasts that `cache` names, if they fit.

    If told to `keep` them, this stores them in `feeds`. Otherwise they first take the values that
    are there, so that rounding does not add up and each run is judged on known inputs.
    """
    runs: Runs = []
    last: dict[str, Any] = {}
    for index in indices:
        feed = dict(feeds[index])
        for past, present in cache.items():
            if present in last and last[present].shape == feed[past].shape:
                if keep:
                    feeds[index][past] = last[present].copy()
                feed[past] = last[present]
                feed[past][...] = feeds[index][past]
        last = run(session, feed)
        runs.append((index, {name: value.copy() for name, value in last.items()}))
    return runs


def run_in_place(
    session: Any, feeds: list[dict[str, Any]], indices: list[int], cache: dict[str, str]
) -> Runs:
    """Run through IOBinding, with one long buffer as both a past and its present.

    The tokens lie along axis 2. The unused end of each buffer holds a number that must not count.
    """
    binding, runs = session.io_binding(), []
    buffers: dict[str, Any] = {}
    others = [output.name for output in session.get_outputs() if output.name not in cache.values()]
    for index in indices:
        feed, total = feeds[index], feeds[index]["attention_mask"].shape[1]
        for name in feed.keys() - cache.keys():
            # bind_cpu_input refuses an input that overrides a weight.
            given = feed[name]
            binding.bind_input(name, "cpu", 0, given.dtype.type, given.shape, given.ctypes.data)
        for past, present in cache.items():
            batch, heads, length, size = feed[past].shape
            if present not in buffers or len(buffers[present]) != batch:
                room = max(feeds[each]["attention_mask"].shape[1] for each in indices) + 5
                buffers[present] = np.full((batch, heads, room, size), 99, feed[past].dtype)
            buffer = buffers[present]
            buffer[:, :, :length] = feed[past]
            where = "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data
            binding.bind_input(past, *where)
            binding.bind_output(present, *where)
        for name in others:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        got = dict(zip([*buffers, *others], binding.copy_outputs_to_cpu()))  # noqa: B905 (3.9)
        runs.append((index, got | {name: b[:, :, :total].copy() for name, b in buffers.items()}))
    return runs


def run_at_once(session: Any, feeds: list[dict[str, Any]], indices: list[int]) -> Runs:
    """Run on three threads, which start together and on inputs of different shapes."""
    from concurrent.futures import ThreadPoolExecutor
    from threading import Barrier

    together = Barrier(3)

    def call(index: int) -> tuple[int, dict[str, Any]]:
        together.wait()
        return index, run(session, feeds[index])

    with ThreadPoolExecutor(together.parties) as pool:
        return list(pool.map(call, indices * together.parties))


def run_adapted(
    session: Any, feeds: list[dict[str, Any]], indices: list[int], names: list[str], path: str
) -> Runs:
    """Run with the weights in `names` taken from a LoRA adapter's file, not from the inputs."""
    from functools import partial
    from types import SimpleNamespace

    import onnxruntime as ort

    written, adapter, active = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    weights = {name: np.array(feeds[indices[0]][name]) for name in names}
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in weights.items()}
    written.set_parameters(values)
    written.export_adapter(path)
    adapter.Load(path)
    active.add_active_adapter(adapter)
    adapted = SimpleNamespace(
        get_inputs=session.get_inputs,
        get_outputs=session.get_outputs,
        run=partial(session.run, run_options=active),
        run_with_ort_values=partial(session.run_with_ort_values, run_options=active),
    )
    rest = [{name: array for name, array in feed.items() if name not in names} for feed in feeds]
    # An output may be the adapter's own memory, which goes when this function ends.
    return [
        (index, {name: value.copy() for name, value in run(adapted, rest[index]).items()})
        for index in indices
    ]


def run_and_keep(session: Any, feeds: list[dict[str, Any]], indices: list[int]) -> Runs:
    """Keep what `run`, an OrtValue and an IOBinding give, while the caller goes on with its work.

    The session runs again on other inputs, the first inputs are overwritten, and the objects that
    the outputs came from are freed.
    """
    from contextlib import suppress

    import onnxruntime as ort

    numbers = ("float)", "double", "float16", "bool", "int8", "int16", "int32", "int64")
    plain = tuple(f"tensor({sign}{number}" for sign in ("", "u") for number in numbers)
    names = [output.name for output in session.get_outputs() if output.type.startswith(plain)]
    runs = []
    for index in indices:
        feed = {name: array.copy() for name, array in feeds[index].items()}
        other = {name: np.roll(array, 1) for name, array in feed.items()}
        kept = [run(session, feed)]
        if names and all(each.type.startswith(plain) for each in session.get_inputs()):
            values = {n: ort.OrtValue.ortvalue_from_numpy(a) for n, a in feeds[index].items()}
            binding = session.io_binding()
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            for name in names:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            wrapped = [value.numpy() for value in session.run_with_ort_values(names, values)]
            kept += [dict(zip(names, each)) for each in (wrapped, binding.copy_outputs_to_cpu())]  # noqa: B905
            for name, array in other.items():
                binding.bind_cpu_input(name, array)
            with suppress(Exception):
                session.run_with_iobinding(binding)
        # The other inputs need not be valid.
        with suppress(Exception):
            run(session, other)
        for array in feed.values():
            array[...] = "other" if array.dtype == object else 7
        runs += [(index, {**kept[0], **outputs}) for outputs in kept]
    return runs
