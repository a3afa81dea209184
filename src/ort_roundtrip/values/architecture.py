"""A whole model of a kind that people ship."""

from dataclasses import dataclass

from ort_roundtrip.values.base import Value, axis


@dataclass(frozen=True, repr=False)
class Architecture(Value):
    """A whole generated model. With the case's seed it decides every byte."""

    tag = "architecture"

    # "decoder", "encoder", "convolutional" or "classical".
    family: str
    precision: str = axis("float32", "float16", "dynamic-int8", "qdq", "qoperator", "4-bit")
    layers: int = axis(1, 1, 2, 2, 4)
    # A multiple of 16. These put weights on both sides of 128 bytes, 1 KiB, 4 KiB and 1 MiB.
    width: int = axis(32, 16, 32, 64, 64, 288)

    # Each of the other fields belongs to the families that list it.

    # Whose way to write norms, activations and shape arithmetic it follows.
    exporter: str = axis("dynamo", "torchscript")
    # Plain operators; ONNX's Attention and RotaryEmbedding; or GroupQueryAttention.
    attention: str = axis("plain", "onnx", "group-query")
    # Two heads of queries share each head of keys and values.
    grouped: bool = axis(False, True)
    # The logits come from the table of embeddings.
    tied: bool = axis(False, True)
    # An If chooses between a graph for the prompt and one that reads the cache.
    merged: bool = axis(False, False, True)
    # The first layer has low-rank weights that an input or an adapter overrides.
    lora: bool = axis(False, False, False, True)
    norm: str = axis("after", "before")
    embedding: str = axis("tokens", "patches")
    block: str = axis("residual", "depthwise")
    pool: str = axis("max", "average")
    classes: int = axis(3, 2)
