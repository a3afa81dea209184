"""Tensors whose values shape inference reads. ORT cannot load a model if one is external."""

import onnx

from ort_roundtrip.storage.walk import bodies

_POSITIONS = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def shape_inputs(model: onnx.ModelProto) -> set[str]:
    """Their names, in any graph. A name that two graphs share counts for both."""
    functions = {(function.domain, function.name): function for function in model.functions}
    names: set[str] = set()
    # Pairs of (name, the name under which its value arrives).
    aliases: list[tuple[str, str]] = []
    for node in (node for body in bodies(model) for node in body.node):
        if function := functions.get((node.domain, node.op_type)):
            aliases += zip(node.input, function.input, strict=False)
            aliases += zip(function.output, node.output, strict=False)
        elif node.op_type == "Identity":
            aliases += zip(node.input, node.output, strict=False)
        else:
            positions = (1,) if node.op_type.startswith("Reduce") else _POSITIONS.get(node.op_type)
            names.update(node.input[i] for i in positions or () if i < len(node.input))
    sources: dict[str, list[str]] = {}
    for source, alias in aliases:
        sources.setdefault(alias, []).append(source)
    pending = list(names)
    while pending:
        fresh = set(sources.get(pending.pop(), ())) - names
        names |= fresh
        pending += fresh
    return names - {""}
