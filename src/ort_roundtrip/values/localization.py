"""What a comparison region by region came to."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from ort_roundtrip.text import counted, listed
from ort_roundtrip.values.rows import LayerRow

PLAIN_ROUNDING = 1e-5
_MOST_RANKED = 5
NOT_IN_THE_GRAPH = (
    "No region is wrong, but run one by one they do not give these outputs. So the cause is not "
    "in the optimized graph, but in how the session runs it."
)


@dataclass(frozen=True)
class Region:
    """The nodes that lead, in each graph, from values that the two share to the next one."""

    value: str
    # The type of each node in the first graph, with its name or else that of its first output.
    nodes: tuple[tuple[str, str], ...]
    # The types of the nodes in the second graph.
    counterparts: tuple[str, ...]

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(sorted({kind for kind, _ in self.nodes}))

    def __str__(self) -> str:
        ours, theirs = _tally([kind for kind, _ in self.nodes]), _tally(list(self.counterparts))
        return f"{self.value!r} ({ours}{'' if ours == theirs else f' -> {theirs}'})"


def _tally(kinds: list[str]) -> str:
    counts = Counter(kinds).items()
    return ", ".join(kind if n == 1 else f"{n} {kind}" for kind, n in counts) or "a constant"


@dataclass(frozen=True)
class Drift:
    """How far apart the graphs are, each left to its own values, before and after a region."""

    region: Region
    before: float
    after: float


@dataclass(frozen=True)
class Localization:
    regions: int = 0
    # The first region that rounding does not explain, and how it differs.
    wrong: Region | None = None
    how: str = ""
    # Where the graphs first part, and the steepest rise after that.
    start: Drift | None = None
    rise: Drift | None = None
    # Regions that agree only once their 8-bit products cannot saturate.
    saturated: tuple[Region, ...] = ()
    # Why the regions do not account for the outputs, though none is wrong.
    unexplained: str = ""
    # Why the whole graph had to be one region.
    remark: str = ""
    # How far apart the outputs are, as a share of the largest.
    apart: float = 0.0
    # Between two files: the second's regions and the weights, each by its error, the worst first.
    layers: tuple[LayerRow, ...] = ()
    weights: tuple[tuple[str, float], ...] = ()
    # What the second graph gave.
    outputs: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def is_rounding(self) -> bool:
        return not self.wrong and not self.unexplained

    @property
    def is_amplified(self) -> bool:
        """Whether the difference has grown past what one node's rounding gives."""
        return self.apart > PLAIN_ROUNDING

    def sentences(self) -> Iterator[str]:
        if self.wrong:
            if self.how:
                yield f"The first wrong region ends at {self.wrong}: on the same inputs, {self.how}"
                yield f"Its nodes: {listed(f'{kind} {name!r}' for kind, name in self.wrong.nodes)}"
            yield from self._ranking()
            return
        if self.unexplained:
            yield self.unexplained
            return
        if self.remark:
            yield f"{self.remark} As a whole, it is within what rounding explains."
            return
        yield f"On the same inputs, each region agrees within rounding ({self.regions} compared)."
        if start := self.start:
            yield f"The difference starts at {start.region}, as {start.after:.2g}."
        if rise := self.rise:
            yield f"It grows most at {rise.region}, from {rise.before:.2g} to {rise.after:.2g}."
        if self.saturated:
            yield (
                f"8-bit products saturate on this CPU, first at {self.saturated[0]}. "
                "`--config session.x64quantprecision=1` avoids that, as do weights of 7 bits."
            )

    def _ranking(self) -> Iterator[str]:
        erring = [layer for layer in self.layers if layer.error > PLAIN_ROUNDING]
        apart = [repr(layer.nodes[0]) for layer in erring if layer.stands_out]
        if rest := [layer.error for layer in erring[len(apart) :]]:
            noise = f"an error of at most {rest[0]:.2g}, and typically {median(rest):.2g}"
            if apart:
                yield f"Look at {listed(apart)}. The other regions that differ add {noise}."
            else:
                yield f"No region stands out. Those that differ add {noise}."
        if erring:
            share = f"{len(erring)} of {counted(len(self.layers), 'region')}"
            yield f"On the same inputs, B differs in {share}. The worst, by relative L2 error:"
        for layer in erring[:_MOST_RANKED]:
            more = f" and {counted(len(layer.nodes) - 1, 'more node')}" if layer.nodes[1:] else ""
            yield f"    {layer.error:<9.2g}{layer.nodes[0]}{more}"
        if self.weights:
            yield "The weights that differ most, after dequantizing:"
        yield from (f"    {error:<9.2g}{name}" for name, error in self.weights[:_MOST_RANKED])
