"""Kinds of fault that a search dwells on in turn.

A fault needs three or four choices to meet, and even draws spread too thin for that. A theme
makes related choices likelier for one case. It rules nothing out.
"""

import re
from functools import cache

from ort_roundtrip.values.models import MIB, Block

_LARGE = "|".join(str(size) for size in Block.axes()["size"] if size > MIB)
_PLAIN = {"depth=0": 6, "block.holder=initializer": 3}
_OPTIMIZING = {"options.level=(all|extended|layout)": 3}

# Each maps a pattern of features to how much likelier they become.
THEMES: dict[str, dict[str, float]] = {
    "anything": {},
    "where bytes land in a file": {
        "block.kind=(matmul|gemm|elementwise|concat|passthrough)": 8,
        f"block.size=({_LARGE})": 6,
        "block.size=(0|4100|20011)": 3,
        "blocks=[23]": 4,
        "steps=[12]": 3,
        "step=save": 5,
        r"save.(format=onnx|data_file=.*\..*)": 3,
        ".*(threshold|min_size)=0": 2,
        **_PLAIN,
    },
    "weights that the optimizer makes": {
        "block.kind=(dequantize|folded-matmul|integer-matmul|conv)": 10,
        "block.kind=dequantize": 2,
        "steps=[12]": 3,
        "step=save": 6,
        **_OPTIMIZING,
        **_PLAIN,
    },
    "shapes that become constant": {
        "block.kind=(count|whole-shape|reshapes|shape-input)": 12,
        "block.kind=reshapes": 2,
        "block.condition=shape": 4,
        "blocks=[12]": 3,
        "steps=1": 8,
        "step=fix-shapes": 20,
        "fix-shapes.route=ours": 3,
        "depth=0": 3,
        **_OPTIMIZING,
    },
    "types in each format": {
        "block.kind=(gather|passthrough|dequantize)": 8,
        "block.dtype=(string|bool|bfloat16|float8.*|u?int4)": 3,
        "steps=[12]": 3,
        "step=save": 4,
        "save.format=ort": 3,
    },
    "bodies": {
        "depth=[12]": 8,
        "blocks=[12]": 3,
        "step=fix-shapes": 2,
    },
    "folders and links": {
        "blocks=1": 12,
        "steps=3": 8,
        "step=(externalize|move|fix-shapes)": 8,
        "move.layout=(download-cache|linked-model)": 2,
        "fix-shapes.route=ort-.*": 5,
        "block.size=4096": 8,
    },
}

SHAPE_THEMES = ("shapes that become constant",)
STORAGE_THEMES = tuple(name for name in THEMES if name not in ("anything", *SHAPE_THEMES))


@cache
def emphasis(theme: str, feature: str) -> float:
    weight = 1.0
    for pattern, factor in THEMES[theme].items():
        if re.fullmatch(pattern, feature):
            weight *= factor
    return weight
