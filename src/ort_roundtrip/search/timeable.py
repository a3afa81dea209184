"""Generated models that are big enough to time."""

import random
from collections.abc import Sequence
from typing import TypeVar

from ort_roundtrip.search.draw import draw_block
from ort_roundtrip.values.models import MIB, Block, Recipe

T = TypeVar("T")

# Their time goes into arithmetic. In the others it goes into the call, or into allocating.
_KINDS = ("matmul", "gemm", "conv", "folded-matmul", "integer-matmul")
# ORT opens the data file once for each weight. With smaller ones, a load times the file system.
_SIZES = (MIB // 4, MIB // 2, MIB)


def timeable_models(seed: int, draws: int) -> dict[str, Recipe]:
    """Return models by name: many small weights, a few large ones, and some that the seed draws."""
    rng = random.Random(f"timings/{seed}")

    def pick(features: Sequence[str] | None, choices: Sequence[T]) -> T:
        return rng.choice(choices)

    def drawn_block() -> Block:
        # Held plainly, because a weight that the step leaves inline would test nothing.
        drawn = draw_block(pick, _KINDS)
        return Block(drawn.kind, rng.choice(_SIZES), drawn.dtype, options=drawn.options)

    return {
        "8x256KiB": Recipe((Block("matmul", MIB // 4),) * 8),
        "2x1MiB": Recipe((Block("matmul", MIB), Block("gemm", MIB))),
        "1x4MiB": Recipe((Block("matmul", 4 * MIB),)),
        **{f"drawn{n + 1}": Recipe((drawn_block(), drawn_block())) for n in range(draws)},
    }
