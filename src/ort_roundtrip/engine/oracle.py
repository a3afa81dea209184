"""What each kind of model says about how it is to be judged.

The engine and the checks ask the oracle, and never ask what kind of model they hold.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import onnx

from ort_roundtrip.generate.architectures import Built
from ort_roundtrip.generate.model import Generated
from ort_roundtrip.generate.mutant import unwrapped
from ort_roundtrip.locations import suite_root
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile, Mutant

_LARGEST_WEIGHT_FOR_THE_REFERENCE = 20_000


@dataclass(frozen=True)
class Oracle:
    # The model is this project's own, so its inputs fit it and its random operators are known.
    is_generated: bool = True
    # It is valid by construction, so a runtime that refuses it is at fault.
    is_valid: bool = True
    # It is a user's own, so a fault on it fails whatever the baseline runtime does.
    is_users: bool = False
    # The options that its control run changes, besides turning the optimizer off.
    control: Mapping[str, Any] = field(default_factory=dict)
    # Its control is held to `onnx.reference`.
    has_reference: bool = False
    # The passes and rules that must rewrite it.
    fires: tuple[str, ...] = ()
    # How outputs that differ are told from rounding: not at all, by nudging the whole of a small
    # graph, or region by region.
    rounding: Literal["none", "estimate", "regions"] = "none"
    # The size of the terms behind each inexact output. The other outputs are exact.
    scales: Mapping[str, float] | None = None
    # For "estimate": builds the same graph outside any body, where its inner values can be seen.
    unwrapped: Callable[[], onnx.ModelProto] = onnx.ModelProto
    # The tolerances that a user gave for an output, by measure.
    tolerances: Callable[[str], Mapping[str, float]] = lambda output: {}
    # Each input that holds a cache, with the output that the run before leaves for it; and whether
    # one buffer may be both.
    cache: Mapping[str, str] = field(default_factory=dict)
    shares_cache: bool = False
    # Seconds that ORT may take over one step.
    timeout: float = 20


def recipe_oracle(generated: Generated) -> Oracle:
    sizes = (block.size for block in generated.recipe.blocks)
    is_small = max(sizes) <= _LARGEST_WEIGHT_FOR_THE_REFERENCE
    return Oracle(has_reference=is_small, scales=generated.scales)


def mutant_oracle(mutant: Mutant, seed: int) -> Oracle:
    return Oracle(
        is_valid=mutant.is_valid,
        # The memory planner, and the kernels that options choose, are under test too.
        control={"config": (), "memory_reuse": False},
        has_reference=mutant.is_valid,
        fires=mutant.fires,
        rounding="estimate",
        unwrapped=cache(partial(unwrapped, mutant, seed)),
    )


def architecture_oracle(built: Built) -> Oracle:
    return Oracle(
        control={"memory_reuse": False},
        rounding="regions",
        # The weights keep each sum near 1.
        scales={output.name: 1 for output in built.model.graph.output},
        cache=built.cache,
        shares_cache=built.shares_cache,
    )


def file_oracle(given: ModelFile, options: Options) -> Oracle:
    folders = Path(given.path).absolute().parents
    return Oracle(
        is_generated=False,
        is_valid=suite_root() / "models" in folders,
        is_users=all(suite_root() / name not in folders for name in ("models", "fixtures")),
        control={} if options.level == "off" else {"memory_reuse": False},
        rounding="regions",
        tolerances=given.tolerances_for,
        timeout=600,
    )
