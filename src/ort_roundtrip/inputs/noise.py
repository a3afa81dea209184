"""Find a model's random operators, and make them give their mean."""

import onnx
from onnx import helper

from ort_roundtrip.storage.walk import bodies

_NORMAL = ("RandomNormal", "RandomNormalLike")
_UNIFORM = ("RandomUniform", "RandomUniformLike")
_OTHERS = ("Bernoulli", "BiasDropout", "BitmaskDropout", "Multinomial", "Sampling")
# Too small to change a sum. A scale of 0 aborts ORT, in an assertion of the C++ library.
_FAINTEST = 2.0**-60


def random_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [
        node
        for body in bodies(model)
        for node in body.node
        if node.op_type in _NORMAL + _UNIFORM + _OTHERS
        # Its third input can switch it to training.
        or (node.op_type == "Dropout" and any(node.input[2:]))
    ]


def silence(model: onnx.ModelProto) -> bool:
    """Make each normal and uniform draw give its mean. Return whether that changed one."""
    nodes = [node for node in random_nodes(model) if node.op_type in _NORMAL + _UNIFORM]
    was_noisy = False
    for node in nodes:
        given = {attribute.name: attribute.f for attribute in node.attribute}
        mean = (given.get("low", 0.0) + given.get("high", 1.0)) / 2
        quiet = {"scale": _FAINTEST} if node.op_type in _NORMAL else {"low": mean, "high": mean}
        was_noisy |= any(given.get(name) != value for name, value in quiet.items())
        for attribute in [each for each in node.attribute if each.name in quiet]:
            node.attribute.remove(attribute)
        node.attribute.extend(helper.make_attribute(*pair) for pair in quiet.items())
    return was_noisy
