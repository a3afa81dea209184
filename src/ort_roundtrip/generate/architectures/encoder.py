"""An encoder of padded tokens, as BERT is, or of a picture's patches, as ViT is."""

import math
from functools import partial

import numpy as np

from ort_roundtrip.generate.architectures import transformer as parts
from ort_roundtrip.generate.architectures.family import Feeder, family
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed

_PATCH = 16
_SIDE = _PATCH * math.isqrt(parts.PATCHES)


@family(
    "exporter", "norm", "embedding", "lora", runs=[((2, 12), (1, 33)), ((1, 1), (3, 7), (1, 1))]
)
def encoder(net: Net, model: Architecture) -> Feeder:
    width, linear = model.width, partial(parts.linear, net, has_bias=True)
    x, is_seen, feeder = (_tokens if model.embedding == "tokens" else _patches)(net, width)

    def norm(name: str, x: str) -> str:
        scale, bias = parts.gains(net, f"{name}.norm"), net.weight(f"{name}.shift", width) / 8
        return net.op("LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)

    def attention(n: int, x: str) -> str:
        projected = (linear(f"{n}.{to}", x, width, width) for to in "qkv")
        q, k, v = (parts.split_heads(net, y, x, width // parts.head_size(width)) for y in projected)
        mixed = parts.join_heads(net, parts.attend(net, q, k, v, is_seen), x)
        return linear(f"{n}.out", mixed, width, width)

    def mlp(n: int, x: str) -> str:
        up = linear(f"{n}.up", x, width, 4 * width)
        if net.is_dynamo:
            net.draft.opset, gelu = 20, net.op("Gelu", up)
        else:
            gate = net.op("Add", net.op("Erf", net.op("Div", up, math.sqrt(2))), 1.0)
            gelu = net.op("Mul", net.op("Mul", up, gate), 0.5)
        return linear(f"{n}.down", gelu, 4 * width, width)

    x = parts.states(net, x)
    x = norm("first", x) if model.norm == "after" else x
    for n, part in ((n, part) for n in range(model.layers) for part in (attention, mlp)):
        if model.norm == "after":
            x = norm(f"{n}.{part.__name__}", net.op("Add", part(n, x), x))
        else:
            x = net.op("Add", part(n, norm(f"{n}.{part.__name__}", x)), x)
    x = norm("last", x) if model.norm == "before" else x
    net.output("last_hidden_state", x, "batch", "sequence" if is_seen else None, width)
    return feeder


def _tokens(net: Net, width: int) -> tuple[str, str, Feeder]:
    ids = net.input("input_ids", "batch", "sequence", dtype="int64")
    mask = net.input("attention_mask", "batch", "sequence", dtype="int64")
    positions = net.op("Slice", np.arange(parts.POSITIONS)[None], [0], net.size(ids, 1), [1])
    words = net.op("Gather", net.weight("words", parts.VOCABULARY, width), ids)
    places = net.op("Gather", net.weight("places", parts.POSITIONS, width), positions)

    def feeder(rng: np.random.Generator, batch: int, length: int = 8, *_: int) -> Feed:
        is_token = np.arange(length) <= rng.integers(length // 2, length, (batch, 1))
        return {ids: parts.token_ids(rng, batch, length), mask: is_token.astype(np.int64)}

    return net.op("Add", words, places), parts.unpadded(net, mask), feeder


def _patches(net: Net, width: int) -> tuple[str, str, Feeder]:
    pixels, count = net.input("pixel_values", "batch", 3, _SIDE, _SIDE), parts.PATCHES
    kernel = net.weight("patches", width, 3, _PATCH, _PATCH, terms=3 * _PATCH**2)
    grid = net.layer("Conv", pixels, kernel, net.weight("bias", width) / 8, strides=[_PATCH] * 2)
    rows = net.op("Transpose", net.op("Reshape", grid, [-1, width, count]), perm=[0, 2, 1])
    first = net.op("Expand", net.weight("class", 1, 1, width), net.shape(net.size(pixels, 0), 1, 1))

    def feeder(rng: np.random.Generator, batch: int, *_: int) -> Feed:
        return {pixels: rng.uniform(-2, 2, (batch, 3, _SIDE, _SIDE)).astype(net.dtype)}

    places = net.weight("places", 1, 1 + count, width)
    return net.op("Add", net.op("Concat", first, rows, axis=1), places), "", feeder
