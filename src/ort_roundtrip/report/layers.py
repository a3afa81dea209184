"""The plot of the error that each region adds, along the depth of the model."""

import math
from typing import NamedTuple

from ort_roundtrip.values.localization import PLAIN_ROUNDING
from ort_roundtrip.values.rows import LayerRow


class Plot(NamedTuple):
    """A plot has its places in percent, from the left and the top. Its errors are on a log axis."""

    ticks: list[tuple[float, float]]
    dots: list[tuple[LayerRow, float, float]]


def plot_of(layers: list[LayerRow]) -> Plot:
    erring = [row for row in layers if row.error > PLAIN_ROUNDING]
    powers = [math.log10(row.error) for row in erring]
    low, high = math.floor(min(powers, default=0)), math.floor(max(powers, default=0)) + 1

    def height(power: float) -> float:
        return round(88 - 82 * (power - low) / (high - low), 1)

    return Plot(
        [(10.0**power, height(power)) for power in range(low, high + 1)],
        [
            (row, round(6 + 93 * (row.depth + 0.5) / len(layers), 1), height(power))
            for row, power in zip(erring, powers, strict=True)
        ],
    )
