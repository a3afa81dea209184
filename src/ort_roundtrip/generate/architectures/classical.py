"""A scikit-learn pipeline as skl2onnx writes it: encoders of strings, a scaler and a forest."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ort_roundtrip.generate.architectures.family import Feeder, family
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed

_NUMBERS = 6
_WORDS = ["north", "south", "east", "west", "São Paulo", "東京", ""]


@family("classes", runs=[((7,), (1,)), ((1,), (130,), (1,))], precisions=("float32",))
def classical(net: Net, model: Architecture) -> Feeder:
    """The forest has as many trees as the model is wide, and each layer deepens them."""
    kind, grade = (net.input(name, "batch", 1, dtype="string") for name in ("kind", "grade"))
    numbers, known = net.input("numbers", "batch", _NUMBERS), _WORDS[:-1]
    hot = net.op("ai.onnx.ml.OneHotEncoder", kind, cats_strings=known, zeros=1)
    ranks = {"keys_strings": known, "values_int64s": range(len(known)), "default_int64": -1}
    offset, scale = (net.weight(name, _NUMBERS).tolist() for name in ("offset", "scale"))
    columns = [
        net.op("Reshape", hot, [-1, len(known)]),
        net.op("Cast", net.op("ai.onnx.ml.LabelEncoder", grade, **ranks), to=TensorProto.FLOAT),
        net.op("ai.onnx.ml.Scaler", numbers, offset=offset, scale=scale),
    ]
    forest = _forest(net, model, len(known) + 1 + _NUMBERS)
    labels = {"classlabels_strings": known[: model.classes]}
    table = net.op("Concat", *columns, axis=1)
    label, scores = net.ops("ai.onnx.ml.TreeEnsembleClassifier", 2, table, **forest, **labels)
    net.output("label", label, "batch", dtype="string")
    net.output("probabilities", net.op("ai.onnx.ml.ZipMap", scores, **labels))
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, score))
    net.outputs[-1].type.CopyFrom(maps)

    def feeder(rng: np.random.Generator, batch: int, *_: int) -> Feed:
        words = {name: rng.choice(np.array(_WORDS, object), (batch, 1)) for name in (kind, grade)}
        return {**words, numbers: rng.uniform(-2, 2, (batch, _NUMBERS)).astype(np.float32)}

    return feeder


def _forest(net: Net, model: Architecture, features: int) -> dict[str, Any]:
    """Return the attributes of complete trees, in which node N leads to 2N + 1 and 2N + 2."""
    rng, tests = net.draft.rng, 2 ** (2 + model.layers) - 1
    trees, ids = np.indices((model.width, 2 * tests + 1)).reshape(2, -1)
    # Of two classes, a leaf holds the probability of only one.
    is_test, voted = ids < tests, model.classes if model.classes > 2 else 1
    leaves = np.repeat(np.flatnonzero(~is_test), voted)
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(is_test, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": rng.integers(features, size=ids.size) * is_test,
        "nodes_values": rng.random(ids.size, np.float32) * is_test,
        "nodes_truenodeids": (2 * ids + 1) * is_test,
        "nodes_falsenodeids": (2 * ids + 2) * is_test,
        "class_treeids": trees[leaves],
        "class_nodeids": ids[leaves],
        "class_ids": np.arange(leaves.size) % voted,
        # Sums of these are exact in any order, so threads cannot tip a close vote.
        "class_weights": rng.integers(1, 256, leaves.size)
        / (256 << (model.width - 1).bit_length()),
    }
    return {name: values.tolist() for name, values in lists.items()}
