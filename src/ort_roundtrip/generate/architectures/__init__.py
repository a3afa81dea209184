"""Whole models, built from the operators up. Each family registers itself as it is imported."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from ort_roundtrip.generate.architectures import (  # noqa: F401
    classical,
    convolutional,
    decoder,
    encoder,
)
from ort_roundtrip.generate.architectures.family import FAMILIES, family_of
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.generate.architectures.precisions import QUANTIZERS
from ort_roundtrip.shapes.graph import prune
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed, Sizes

__all__ = ["FAMILIES", "Built", "build_architecture", "family_of"]


class Built(NamedTuple):
    model: onnx.ModelProto
    feeds: Callable[[Sizes], Feed]
    cache: Mapping[str, str]
    shares_cache: bool


def build_architecture(architecture: Architecture, seed: int) -> Built:
    net = QUANTIZERS.get(architecture.precision, Net)(architecture, seed)
    feeder = family_of(architecture).build(net, architecture)
    graph = net.scope.graph(architecture.family, net.draft.inputs, ())
    graph.output.extend(net.outputs)
    graph.value_info.extend(net.declared)
    imports = net.draft.opset_imports()
    model = helper.make_model(
        graph,
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
    )
    prune(model)

    def feeds(sizes: Sizes) -> Feed:
        # No server runs an empty batch or sequence, and several kernels refuse one.
        taken = (*(max(size, 1) for size in sizes[:2]), *sizes[2:3])
        return feeder(np.random.default_rng([seed, *sizes]), *taken) | net.draft.feeds

    return Built(model, feeds, net.cache, net.shares_cache)
