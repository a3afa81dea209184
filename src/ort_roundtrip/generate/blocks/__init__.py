"""The building blocks. Each is one function with an `@block` decorator."""

from ort_roundtrip.generate.blocks import counts, dense, fusions, quantized, shape_inputs, tables

__all__ = ["counts", "dense", "fusions", "quantized", "shape_inputs", "tables"]
