"""The options that pytest and the commands share. Every pytest run imports this: keep it light."""

import math
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GATE_SEED = 1
DEFAULT_OUT = "ort-report"
# Names our part of what xdist passes between its processes.
XDIST_KEY = "ort_roundtrip"
_MARGIN_PERCENT = 5.0


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _percent(text: str) -> float:
    try:
        # 0.05 and 1.05 are likelier a share and a ratio, not meant as percentages.
        if 2 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a percentage of 2 or more, such as 10")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _not_empty(text: str) -> str:
    # An unset shell variable would otherwise choose the default, and test something else.
    if not text.strip():
        raise ArgumentTypeError("the value is empty; give one, or leave the option out")
    return text


OPTIONS: dict[str, dict[str, Any]] = {
    "--ort": {
        "metavar": "SPEC",
        "help": "runtime under test: a version, comma-separated pins, a wheel or a Python "
        "interpreter (default: this interpreter)",
    },
    "--ort-baseline": {
        "metavar": "SPEC",
        "help": "runtime to compare with: only what is worse than there fails the run",
    },
    "--ort-provider": {
        "metavar": "NAME",
        "help": "cpu (default), webgpu, openvino, migraphx, an execution provider's full name, or "
        "the path of a plugin's library; then any of its options, each as ,KEY=VALUE",
    },
    "--ort-model": {
        "metavar": "PATH",
        "action": "append",
        "help": "also put this model through the suite; repeatable",
    },
    "--ort-patterns": {
        "metavar": "DIR",
        "action": "append",
        "help": "also test and mutate the optimizer patterns (*.onnxtxt) in DIR; repeatable",
    },
    "--ort-seed": {
        "metavar": "N",
        "type": _seed,
        "help": f"seed of all that is drawn (default: {GATE_SEED}; a search draws its own)",
    },
    "--ort-explore": {
        "metavar": "SECONDS",
        "type": _seconds,
        "help": "search that long, past each finding, in place of the gate's examples and timings",
    },
    "--ort-focus": {
        "metavar": "WORD",
        "action": "append",
        "help": "aim at an operator, a pass or rule, a route, a session option's key, or storage, "
        "shapes, optimizer or routes; repeatable",
    },
    "--ort-strict": {
        "action": "store_true",
        "default": None,
        "help": "a known bug that the baseline lacks fails a released wheel too, not only a "
        "local build",
    },
    "--ort-shrink-old": {
        "action": "store_true",
        "default": None,
        "help": "also shrink and bundle the unlisted faults that the baseline has too",
    },
    "--ort-ledger": {"metavar": "FILE|off", "help": "extra known bugs, or none at all"},
    "--ort-timeout": {
        "metavar": "SECONDS",
        "type": _seconds,
        "help": "when a step counts as hung (default: 20, or 600 for a model file)",
    },
    "--ort-margin": {
        "metavar": "PERCENT",
        "type": _percent,
        "help": f"how much slower a steady run may be (default: {_MARGIN_PERCENT:g})",
    },
    "--ort-out": {
        "metavar": "DIR",
        "help": f"where the report and failure bundles go (default: under {DEFAULT_OUT})",
    },
}
_TAKE_A_VALUE = frozenset(name for name, about in OPTIONS.items() if "metavar" in about)


def add_options(add: Callable[..., Any], names: Iterable[str] = OPTIONS) -> None:
    for name in names:
        add(name, **({"type": _not_empty} if name in _TAKE_A_VALUE else {}) | OPTIONS[name])


def with_values_joined(words: Iterable[str]) -> list[str]:
    """`--ort-model PATH` as `--ort-model=PATH`, so that pytest cannot take PATH for a test."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _TAKE_A_VALUE and not word.startswith("-"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def out_named_in(words: Iterable[str], default: str) -> str:
    """The last --ort-out, for what must be done before the words are parsed."""
    given = (word.partition("=") for word in with_values_joined(words))
    return [default, *(value for flag, _, value in given if flag == "--ort-out")][-1]


def any_given(parsed: Namespace) -> bool:
    return any(getattr(parsed, name[2:].replace("-", "_"), None) is not None for name in OPTIONS)


@dataclass(frozen=True)
class Settings:
    out: Path
    runtime: str | None = None
    baseline: str | None = None
    provider: str = "cpu"
    models: tuple[str, ...] = ()
    patterns: tuple[Path, ...] = ()
    seed: int = GATE_SEED
    explore: float | None = None
    focus: tuple[str, ...] = ()
    strict: bool = False
    shrinks_old: bool = False
    ledger: str | None = None
    timeout: float | None = None
    margin: float = _MARGIN_PERCENT
    # Where the user will find the bundles, if they are written to `out` only to be sent on.
    shown_out: Path | None = None

    @classmethod
    def from_arguments(cls, parsed: Namespace, default_out: Path = Path(DEFAULT_OUT)) -> "Settings":
        given = vars(parsed)
        return cls(
            out=Path(given.get("ort_out") or default_out).expanduser().absolute(),
            runtime=given.get("ort"),
            baseline=given.get("ort_baseline"),
            provider=given.get("ort_provider") or "cpu",
            models=tuple(str(Path(path).expanduser()) for path in given.get("ort_model") or ()),
            patterns=tuple(Path(path).expanduser() for path in given.get("ort_patterns") or ()),
            seed=GATE_SEED if given.get("ort_seed") is None else given["ort_seed"],
            explore=given.get("ort_explore"),
            focus=tuple(word.strip() for word in given.get("ort_focus") or ()),
            strict=bool(given.get("ort_strict")),
            shrinks_old=bool(given.get("ort_shrink_old")),
            ledger=given.get("ort_ledger"),
            timeout=given.get("ort_timeout"),
            margin=given.get("ort_margin") or _MARGIN_PERCENT,
        )
