"""The arrays that go into a run and come out of it."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Sizes = tuple[int, ...]
Feed = dict[str, Array]
Outputs = Mapping[str, Any]
# How a feed or a run names the items of a sequence or a map, after the whole.
PART = re.compile(r"\[(\d+|keys|values)\]")


def arrays(outputs: Outputs) -> Iterator[tuple[str, Array]]:
    """Yield each tensor by name, with sequences and maps taken apart."""
    for name, value in outputs.items():
        if isinstance(value, list):
            yield from arrays({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif isinstance(value, dict):
            keys = sorted(value, key=str)
            yield f"{name}[keys]", np.array([*map(str, keys)], object)
            values = np.array([value[key] for key in keys])
            kind = {"f": np.float32, "U": object}.get(values.dtype.kind, np.int64)
            yield f"{name}[values]", values.astype(kind)
        else:
            yield name, np.asarray(value)


def unequal_axes(want: Array, have: Array) -> set[int]:
    pairs = zip(want.shape, have.shape, strict=False)
    return {axis for axis, (one, other) in enumerate(pairs) if one != other}


def whole_name(array: str, outputs: Collection[str]) -> str:
    """Return the output that an array of `arrays` is a part of."""
    return array if array in outputs else next(n for n in outputs if array.startswith(f"{n}["))


def is_part(name: str, of: str) -> bool:
    return name.startswith(f"{of}[") and not PART.sub("", name.removeprefix(of))
