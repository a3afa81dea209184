"""A decoder with a KV cache, as Llama is. Its sizes are the batch, the new tokens and the past."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from ort_roundtrip.generate.architectures import transformer as parts
from ort_roundtrip.generate.architectures.family import Feeder, family
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.generate.dtypes import DTYPES
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Array, Feed

# Given a layer's number, its input and its past, this returns the mixed values and the present.
Attention = Callable[[int, str, list[str]], list[str]]

_IDS, _MASK, _POSITIONS, _USES_CACHE = "input_ids", "attention_mask", "position_ids", "use_cache"
_EPSILON = 1e-5
_SERVED = [
    ((batch, prompt, 0), *((batch, 1, prompt + n) for n in range(3)))
    for batch, prompt in ((1, 15), (2, 3))
]


@family("exporter", "attention", "grouped", "tied", "merged", "lora", runs=_SERVED)
def decoder(net: Net, model: Architecture) -> Feeder:
    size, heads = parts.head_size(model.width), _heads(model)[1]
    net.input(_IDS, "batch", "sequence", dtype="int64")
    net.input(_MASK, "batch", "total", dtype="int64")
    if model.attention != "group-query":
        net.input(_POSITIONS, "batch", "sequence", dtype="int64")
    for part in (f"{n}.{kind}" for n in range(model.layers) for kind in ("key", "value")):
        past = net.input(f"past_key_values.{part}", "batch", heads, "past", size)
        net.cache[past] = f"present.{part}"
    net.shares_cache = model.attention == "group-query" and not model.merged
    if model.merged:
        cached = net.branch("with_past", partial(_stack, net, [*net.cache]))
        fresh = net.branch("without_past", partial(_stack, net, [""] * len(net.cache)))
        choice = net.input(_USES_CACHE, 1, dtype="bool")
        results = net.ops("If", 1 + len(net.cache), choice, then_branch=cached, else_branch=fresh)
    else:
        results = _stack(net, [*net.cache])
    net.output("logits", results[0], "batch", "sequence", parts.VOCABULARY)
    for name, value in zip(net.cache.values(), results[1:], strict=True):
        net.output(name, value, "batch", heads, "total", size)

    def feeder(rng: np.random.Generator, batch: int, length: int = 5, past: int = 0) -> Feed:
        feed = {
            _IDS: parts.token_ids(rng, batch, length, past),
            _MASK: np.ones((batch, past + length), np.int64),
            _POSITIONS: np.tile(np.arange(past, past + length), (batch, 1)),
            _USES_CACHE: np.array([past > 0]),
        }
        # These stand in where no earlier run has left a cache of this length.
        shape = (batch, heads, past, size)
        feed |= {name: rng.uniform(-2, 2, shape).astype(net.dtype) for name in net.cache}
        return {each.name: feed[each.name] for each in net.draft.inputs if each.name in feed}

    return feeder


def _heads(model: Architecture) -> tuple[int, int]:
    """Return the number of heads of queries, and that of keys and values."""
    heads = model.width // parts.head_size(model.width)
    return heads, heads // 2 if model.grouped and heads % 2 == 0 else heads


def _stack(net: Net, pasts: list[str]) -> list[str]:
    """Add all the layers. Return the logits, and then the present of each past."""
    model, width, linear = net.architecture, net.architecture.width, partial(parts.linear, net)
    # A branch with no past must stay valid when the shapes are fixed for a token.
    mask = _MASK if pasts[0] else net.op("Slice", _MASK, [0], net.size(_IDS, 1), [1])
    attention = (_group_query if model.attention == "group-query" else _by_heads)(net, mask)
    words, presents = net.weight("words", parts.VOCABULARY, width), list[str]()
    x, normed = _add_and_norm(net, "first", net.op("Gather", words, _IDS))
    for n in range(model.layers):
        mixed, *present = attention(n, normed, pasts[2 * n : 2 * n + 2])
        presents += present
        x, normed = _add_and_norm(net, f"{n}.mid", x, linear(f"{n}.out", mixed, width, width))
        gate, up = (linear(f"{n}.{name}", normed, width, 4 * width) for name in ("gate", "up"))
        gated = net.op("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), up)
        x, normed = _add_and_norm(net, f"{n}.end", x, linear(f"{n}.down", gated, 4 * width, width))
    if model.tied:
        # The embeddings are too large for a sum over the width.
        normed = net.op("Mul", normed, 1 / width**0.5)
        return [net.op("MatMul", normed, net.op("Transpose", words)), *presents]
    return [linear("head", normed, width, parts.VOCABULARY), *presents]


def _add_and_norm(net: Net, name: str, x: str, update: str = "") -> tuple[str, str]:
    """Return the residual sum, and its RMS norm."""
    model, gains = net.architecture, parts.gains(net, name)
    if model.attention == "group-query" and update:
        fused = "com.microsoft.SkipSimplifiedLayerNormalization"
        normed, _, _, x = net.ops(fused, 4, x, update, gains, epsilon=_EPSILON)
        net.scope.nodes[-1].output[1:3] = ["", ""]
        return x, normed
    x = net.op("Add", x, update) if update else x
    if model.attention != "plain":
        kind = "RMSNormalization" if model.attention == "onnx" else "SimplifiedLayerNormalization"
        return x, net.op(kind, x, gains, axis=-1, epsilon=_EPSILON)
    mean = net.op("ReduceMean", net.op("Pow", x, 2.0), [-1])
    root = net.op("Sqrt", net.op("Add", mean, _EPSILON))
    inverse = net.op("Reciprocal", root) if net.is_dynamo else net.op("Div", 1.0, root)
    return x, net.op("Mul", gains, net.op("Mul", x, inverse))


def _frequencies(model: Architecture) -> Array:
    """Return the angle by which each pair of a head's channels turns from token to token."""
    size = parts.head_size(model.width)
    return np.asarray(10_000.0 ** (-np.arange(0, size, 2) / size))


def _projections(net: Net, n: int) -> list[Array]:
    width, size = net.architecture.width, parts.head_size(net.architecture.width)
    heads = dict(zip("qkv", (*_heads(net.architecture), _heads(net.architecture)[1]), strict=True))
    return [net.weight(f"{n}.{to}", width, heads[to] * size, terms=width) for to in heads]


def _group_query(net: Net, mask: str) -> Attention:
    """Attend in one node, on one projection, as onnxruntime-genai's builder has it."""
    heads, shared = _heads(net.architecture)
    angles = np.outer(np.arange(parts.POSITIONS), _frequencies(net.architecture))
    last = net.op("Sub", net.op("ReduceSum", mask, [1], keepdims=0), 1)
    total = net.op("Gather", net.op("Shape", mask), 1)
    lengths = [net.op("Cast", each, to=TensorProto.INT32) for each in (last, total)]
    how = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": 1}

    def attention(n: int, x: str, past: list[str]) -> list[str]:
        packed = net.layer("MatMul", x, np.hstack(_projections(net, n)))
        operands, turns = (packed, "", "", *past, *lengths), (np.cos(angles), np.sin(angles))
        return net.ops("com.microsoft.GroupQueryAttention", 3, *operands, *turns, **how)

    return attention


def _by_heads(net: Net, mask: str) -> Attention:
    """Attend in plain operators, or in ONNX's own, as torch exports it."""
    model, size = net.architecture, parts.head_size(net.architecture.width)
    heads, shared = _heads(model)
    places = net.op("Cast", net.op("Unsqueeze", _POSITIONS, [2]), to=DTYPES[net.dtype].code)
    angles = net.op("Mul", places, _frequencies(model))
    columns = net.op("Range", 0, net.op("Squeeze", net.size(mask, 1)), 1)
    is_earlier = net.op("LessOrEqual", columns, net.op("Unsqueeze", _POSITIONS, [1, 3]))
    is_seen = net.op("And", is_earlier, parts.unpadded(net, mask))

    def in_onnx(n: int, x: str, past: list[str]) -> list[str]:
        q, k, v = project(n, x)
        turns = net.op("Cos", angles), net.op("Sin", angles)
        q, k = (net.op("RotaryEmbedding", each, *turns) for each in (q, k))
        mixed, *present = net.ops("Attention", 3 if past[0] else 1, q, k, v, is_seen, *past)
        return [parts.join_heads(net, mixed, x), *(present or (k, v))]

    def plainly(n: int, x: str, past: list[str]) -> list[str]:
        q, k, v = project(n, x)
        pairs = zip(past, (rotate(k), v), strict=True)
        present = [net.op("Concat", old, new, axis=2) if old else new for old, new in pairs]
        mixed = parts.attend(net, rotate(q), repeat(present[0]), repeat(present[1]), is_seen)
        return [parts.join_heads(net, mixed, x), *present]

    def project(n: int, x: str) -> list[str]:
        pairs = ((net.layer("MatMul", x, w), w.shape[1] // size) for w in _projections(net, n))
        return [parts.split_heads(net, y, x, count) for y, count in pairs]

    def rotate(x: str) -> str:
        twice = net.op("Concat", angles, angles, axis=-1)
        cos, sin = (net.op("Unsqueeze", net.op(kind, twice), [1]) for kind in ("Cos", "Sin"))
        low, high = (net.op("Slice", x, [at], [at + size // 2], [3]) for at in (0, size // 2))
        turned = net.op("Concat", net.op("Neg", high), low, axis=-1)
        return net.op("Add", net.op("Mul", x, cos), net.op("Mul", turned, sin))

    def repeat(x: str) -> str:
        if heads == shared:
            return x
        batch, total = net.size(x, 0), net.size(x, 2)
        copies = net.op(
            "Expand", net.op("Unsqueeze", x, [2]), net.shape(batch, shared, 2, total, size)
        )
        return net.op("Reshape", copies, net.shape(batch, heads, total, size))

    if model.attention == "onnx":
        net.draft.opset = 23
        return in_onnx
    return plainly
