"""Read the splits of a tree ensemble, and find which of them some rows reach."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_roundtrip.values.arrays import Array

# In the order of the numbers that the TreeEnsemble operator has for them.
_TESTS: dict[bytes, Callable[[Any, Any], Any]] = {
    b"BRANCH_LEQ": np.less_equal,
    b"BRANCH_LT": np.less,
    b"BRANCH_GTE": np.greater_equal,
    b"BRANCH_GT": np.greater,
    b"BRANCH_EQ": np.equal,
    b"BRANCH_NEQ": np.not_equal,
}


class Split(NamedTuple):
    feature: int
    test: Callable[[Any, Any], Any]
    threshold: float
    # The place in the list of the split above it, and the side of that which leads here.
    parent: tuple[int, bool] | None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the node's attributes, with each inline tensor as a list."""
    found = {a.name: helper.get_attribute_value(a) for a in node.attribute if not a.ref_attr_name}
    for each in (a for a in node.attribute if a.HasField("t") and not a.t.external_data):
        found[each.name.removesuffix("_as_tensor")] = numpy_helper.to_array(each.t).ravel().tolist()
    return found


def splits_of(node: onnx.NodeProto) -> list[Split]:
    """Return the node's splits, each after its parent. There are none if they cannot be read."""
    try:
        return list(_splits(attributes_of(node))) if "TreeEnsemble" in node.op_type else []
    except (LookupError, TypeError, ValueError):
        # ORT says what is wrong with such a node, unless it only tests membership of a set.
        return []


def _splits(given: dict[str, Any]) -> Iterator[Split]:
    sides = {True: "true", False: "false"}
    if "tree_roots" in given:
        roots, thresholds = given["tree_roots"], given["nodes_splits"]
        modes = [list(_TESTS)[mode] for mode in given["nodes_modes"]]
        below = {
            side: np.where(given[f"nodes_{word}leafs"], -1, given[f"nodes_{word}nodeids"])
            for side, word in sides.items()
        }
    else:
        trees, modes, thresholds = (given[f"nodes_{key}"] for key in ("treeids", "modes", "values"))
        places = {key: at for at, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))}
        roots = np.unique(trees, return_index=True)[1].tolist()
        ids = {s: zip(trees, given[f"nodes_{w}nodeids"], strict=True) for s, w in sides.items()}
        below = {side: np.array([places.get(key, -1) for key in ids[side]]) for side in sides}
    pending: list[tuple[int, tuple[int, bool] | None]] = [(root, None) for root in roots]
    seen: set[int] = set()
    for at, parent in pending:
        if at >= 0 and at not in seen and modes[at] != b"LEAF":
            yield Split(given["nodes_featureids"][at], _TESTS[modes[at]], thresholds[at], parent)
            pending += [(int(below[side][at]), (len(seen), side)) for side in sides]
            seen.add(at)


def taken_both_ways(splits: list[Split], rows: Array) -> int:
    """Count the splits that send some of these rows to each side."""
    arriving: dict[tuple[int, bool] | None, Array] = {None: np.arange(len(rows))}
    for at, split in enumerate(splits):
        if (here := arriving.get(split.parent)) is not None:
            is_true = split.test(rows[here, split.feature], split.threshold)
            parts = {(at, side): here[is_true == side] for side in (True, False)}
            arriving |= {key: part for key, part in parts.items() if part.size}
    return sum((at, True) in arriving and (at, False) in arriving for at in range(len(splits)))
