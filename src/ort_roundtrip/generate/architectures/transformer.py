"""The parts that encoders and decoders share."""

import numpy as np
from onnx import TensorProto

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.generate.scope import Dim
from ort_roundtrip.values.arrays import Array

VOCABULARY, POSITIONS, PATCHES = 200, 256, 16
_LORA_RANK = 4


def head_size(width: int) -> int:
    return 64 if width % 128 == 0 else 16


def token_ids(rng: np.random.Generator, batch: int, length: int, past: int = 0) -> Array:
    if past + length > POSITIONS:
        raise InputError(f"This model takes up to {POSITIONS} tokens, not {past + length}.")
    return rng.integers(VOCABULARY, size=(batch, length))


def linear(net: Net, name: str, x: str, rows: int, columns: int, has_bias: bool = False) -> str:
    y = net.layer("MatMul", x, net.weight(name, rows, columns, terms=rows))
    if net.architecture.lora and name == "0.out":
        down = net.overridable("lora_A", net.weight("lora_A", rows, _LORA_RANK, terms=rows))
        up = net.overridable("lora_B", net.weight("lora_B", _LORA_RANK, columns, terms=16))
        y = net.op("Add", y, net.op("MatMul", net.op("MatMul", x, down), up))
    return net.op("Add", y, net.weight(f"{name}.bias", columns) / 8) if has_bias else y


def gains(net: Net, name: str) -> Array:
    return 1 + net.weight(name, net.architecture.width) / 8


def split_heads(net: Net, x: str, like: str, heads: int) -> str:
    """Give [batch, head, token, channel], for the batch and the tokens of `like`."""
    size = head_size(net.architecture.width)
    split = net.op("Reshape", x, net.shape(net.size(like, 0), net.size(like, 1), -1, size))
    net.declare(split, "batch", _tokens(net), heads, size)
    return net.op("Transpose", split, perm=[0, 2, 1, 3])


def join_heads(net: Net, x: str, like: str) -> str:
    shape = net.shape(net.size(like, 0), net.size(like, 1), net.architecture.width)
    return states(net, net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 1, 3]), shape))


def states(net: Net, x: str) -> str:
    return net.declare(x, "batch", _tokens(net), net.architecture.width)


def _tokens(net: Net) -> Dim:
    return "sequence" if net.architecture.embedding == "tokens" else 1 + PATCHES


def unpadded(net: Net, mask: str) -> str:
    return net.op("Unsqueeze", net.op("Cast", mask, to=TensorProto.BOOL), [1, 2])


def attend(net: Net, query: str, key: str, value: str, is_seen: str = "") -> str:
    """Write scaled dot-product attention in plain operators."""
    size = head_size(net.architecture.width)
    if net.is_dynamo:
        batch, heads, total = (net.size(key, axis) for axis in range(3))
        key = net.op(
            "Transpose", net.op("Reshape", key, net.shape(-1, total, size)), perm=[0, 2, 1]
        )
        key = net.op("Reshape", key, net.shape(batch, heads, size, total))
        scores = net.op("MatMul", *(net.op("Mul", x, size**-0.25) for x in (query, key)))
    else:
        scores = net.op("MatMul", query, net.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = net.op("Div", scores, size**0.5)
    if is_seen:
        lowest = float(np.finfo(net.dtype).min)
        scores = net.op("Add", scores, net.op("Where", is_seen, 0.0, lowest))
    shares = net.op("Softmax", scores, axis=-1)
    if net.is_dynamo:
        shares = net.op("Where", net.op("IsNaN", shares), 0.0, shares)
    return net.op("MatMul", shares, value)
