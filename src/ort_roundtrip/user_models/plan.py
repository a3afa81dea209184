"""How a user wants one model checked, as the command line or their pyproject.toml says."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Externalize, FixShapes, OrtSave

LEG_NAMES = {
    Externalize.tag: "externalized",
    FixShapes.tag: "shapes fixed",
    OrtSave.tag: "saved by ORT",
}
# Memory, saved bytes and nodes.
COSTS = "costs"
SKIPPABLE = {**LEG_NAMES, COSTS: COSTS}
MEASURES = {
    "rtol": "the largest difference allowed, as a share of each element or of its sum's terms",
    "atol": "the largest difference allowed",
    "cosine": "the least cosine similarity of any row",
    "top1": "the least share of rows whose largest value stays in its place",
}
STEP_SECONDS = 20
MOST_THREADS = 1024
_MOST_SAMPLES = 1000

# With the names that ORT's constants and its own tools have for them.
_LEVELS = {
    "off": ("0", "disable", "disable-all", "none"),
    "basic": ("1",),
    "extended": ("2",),
    "layout": ("3",),
    "all": ("99",),
}


@dataclass(frozen=True)
class Plan:
    model: ModelFile
    options: Options = field(default_factory=Options)
    # The tags of the steps to leave out.
    skipped: frozenset[str] = frozenset()
    # The most that it may cost, by "latency-ms", "memory-mb" and "size-mb".
    budgets: Mapping[str, float] = field(default_factory=dict)
    # What tells it from the others of its run. Empty if it is alone.
    label: str = ""
    # How many sets of inputs to derive, if the user said.
    samples: int | None = None

    def again(self, model: ModelFile) -> "Plan":
        """Return the plan for other inputs or a copy of the model, which would cost the same."""
        return replace(self, model=model, skipped=self.skipped | {COSTS}, budgets={})

    def labelled(self, text: str) -> str:
        return f"{self.label}: {text}" if self.label else text


def _word(text: str) -> str:
    return re.sub(r"[\s_]+", "-", text.strip().lower())


def level_named(text: str) -> str:
    word = _word(text).removeprefix("ort-").removeprefix("enable-")
    for level, others in _LEVELS.items():
        if word in (level, *others):
            return level
    raise InputError(f"{text!r} is no level of the optimizer; use {', '.join(_LEVELS)}")


def step_named(text: str) -> str:
    for tag, name in SKIPPABLE.items():
        if _word(text) in (tag, _word(name)):
            return tag
    raise InputError(f"{text!r} is no step that can be skipped; use {', '.join(SKIPPABLE)}")


def threads_of(count: int) -> int:
    if not 0 <= count <= MOST_THREADS:
        raise InputError(f"{count} is no number of threads from 0 to {MOST_THREADS}")
    return count


def library_at(text: str) -> str:
    """Return the absolute path of a custom-operator library, as the worker has its own folder."""
    if not os.path.isfile(path := Path(text).expanduser()):  # noqa: PTH113 (false for odd names)
        raise InputError(f"{text!r} is no file, so it is no custom-operator library")
    return str(path.absolute())


def samples_of(count: int) -> int:
    if not 1 <= count <= _MOST_SAMPLES:
        raise InputError(f"{count} is no number of samples from 1 to {_MOST_SAMPLES}")
    return count


def limit_of(measure: str, given: str | float) -> float:
    is_share = measure in ("cosine", "top1")
    try:
        is_percent = is_share and str(given).endswith("%")
        number = float(str(given)[:-1]) / 100 if is_percent else float(given)
    except ValueError:
        number = math.nan
    if is_share and not 0 < number <= 1:
        raise InputError(f"{given!r} is not a number above 0 and up to 1, such as 0.999")
    if not 0 <= number < math.inf:
        raise InputError(f"{given!r} is not a number of 0 or more, such as 1e-4")
    return number
