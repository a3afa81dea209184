"""The generated models that are timed, each with the sizes of its inputs."""

from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.case import Model
from ort_roundtrip.values.models import MIB, Block, Recipe

Timed = dict[str, tuple[Model, Sizes]]

_PROMPT, _TOKEN, _PICTURE = (1, 16, 0), (1, 1, 64), (1, 224, 224)
_4_BITS = Architecture("decoder", "4-bit", 2, 256, attention="group-query", grouped=True)
_PLAIN = Architecture("decoder", width=256, exporter="torchscript", grouped=True)

# ORT opens the data file once for each weight. With smaller ones, a load times the file system.
ACROSS_STEPS: Timed = {
    "decoder-4-bit-prompt": (_4_BITS, _PROMPT),
    "decoder-4-bit-token": (_4_BITS, _TOKEN),
    "encoder-float32": (Architecture("encoder", width=288), (1, 32)),
    "convolutional-float32": (Architecture("convolutional", width=192), _PICTURE),
}
ACROSS_RUNTIMES: Timed = ACROSS_STEPS | {
    "decoder-float32-prompt": (_PLAIN, _PROMPT),
    "decoder-float32-token": (_PLAIN, _TOKEN),
    "encoder-int8": (Architecture("encoder", "dynamic-int8", 2, 128, "torchscript"), (1, 64)),
    "convolutional-qdq": (Architecture("convolutional", "qdq", 2, 64, block="depthwise"), _PICTURE),
    "classical": (Architecture("classical", layers=3, width=64), (128,)),
}
# Another provider may take ten times as long to open a session, and lack a whole model's operators.
ON_A_DEVICE: Timed = {"2x1MiB": (Recipe((Block("matmul", MIB), Block("gemm", MIB))), (64,))}
