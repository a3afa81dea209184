"""The models that a project lists under [tool.ort-roundtrip] in its pyproject.toml."""

import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from ort_roundtrip.errors import InputError
from ort_roundtrip.user_models.plan import (
    Plan,
    level_named,
    library_at,
    limit_of,
    samples_of,
    step_named,
    threads_of,
)
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.files import read_text
from ort_roundtrip.values.models import ModelFile

_Size = Annotated[int, Meta(ge=0)]
_Budget = Annotated[float, Meta(gt=0)]
_EXAMPLE = '[[tool.ort-roundtrip.models]]\npath = "model.onnx"'


class _Limits(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    rtol: float | None = None
    atol: float | None = None
    cosine: float | None = None
    top1: float | None = None


class _Budgets(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    latency_ms: _Budget | None = None
    memory_mb: _Budget | None = None
    size_mb: _Budget | None = None


class _Model(_Limits, rename="kebab"):
    path: str
    name: str = ""
    dims: dict[str, _Size] = msgspec.field(default_factory=dict)
    shapes: dict[str, tuple[_Size, ...]] = msgspec.field(default_factory=dict)
    inputs: str | tuple[str, ...] = ()
    outputs: dict[str, _Limits] = msgspec.field(default_factory=dict)
    level: str | int = Options.level
    threads: int = Options.threads
    config: dict[str, str | int | bool] = msgspec.field(default_factory=dict)
    custom_ops: str | tuple[str, ...] = ()
    samples: int | None = None
    skip: str | tuple[str, ...] = ()
    budgets: _Budgets = msgspec.field(default_factory=_Budgets)


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    models: tuple[str | _Model, ...] = ()


def nearest_project() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").is_file():
            return (Path() if folder == here else folder) / "pyproject.toml"
    raise InputError(f"Give a MODEL, or list your models in a pyproject.toml:\n{_EXAMPLE}")


def listed_plans(project: Path) -> list[Plan]:
    """Return a plan for each listed model, whose paths start at the file's folder."""
    try:
        tools = tomllib.loads(read_text(project)).get("tool", {})
        tables = (tools.get(name, {}) for name in ("ort-roundtrip", "ort_roundtrip"))
        models = [each for table in tables for each in msgspec.convert(table, _Table).models]
    except (tomllib.TOMLDecodeError, AttributeError) as error:
        raise InputError(f"{project} is not valid TOML: {error}.") from None
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$", "`tool.ort-roundtrip")
        raise InputError(f"{project}: {cause}. docs/own-models.md lists the keys.") from None
    if not models:
        raise InputError(f"{project} lists no model. Give a MODEL, or add:\n{_EXAMPLE}")
    plans = []
    for each in (_Model(path=each) if isinstance(each, str) else each for each in models):
        try:
            plans.append(_plan(each, project.parent))
        except InputError as error:
            raise InputError(f"{project}, for {each.path}: {error}.") from None
    return _told_apart(plans)


def _plan(entry: _Model, folder: Path) -> Plan:
    def place(path: str) -> str:
        # One file serves a team, whichever system each of them has.
        return str(folder / Path(path.replace("\\", "/")).expanduser())

    limits = [
        (output, measure, limit_of(measure, value))
        for output, given in {"": entry, **entry.outputs}.items()
        for measure in _Limits.__struct_fields__
        if (value := getattr(given, measure)) is not None
    ]
    model = ModelFile(
        place(entry.path),
        tuple(entry.dims.items()),
        tuple(entry.shapes.items()),
        tuple(map(place, _several(entry.inputs))) or None,
    )
    config = {key: str(int(v) if isinstance(v, bool) else v) for key, v in entry.config.items()}
    options = Options(
        level_named(str(entry.level)),
        config=(*config.items(),),
        threads=threads_of(entry.threads),
        custom_ops=tuple(library_at(place(path)) for path in _several(entry.custom_ops)),
    )
    return Plan(
        model.with_tolerances(limits),
        options,
        frozenset(map(step_named, _several(entry.skip))),
        {key: most for key, most in msgspec.to_builtins(entry.budgets).items() if most},
        entry.name or entry.path,
        None if entry.samples is None else samples_of(entry.samples),
    )


def _several(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given


def _told_apart(plans: list[Plan]) -> list[Plan]:
    """Tell the entries apart, since one file may be listed twice with other sizes."""
    seen: Counter[str] = Counter()
    for at, plan in enumerate(plans):
        seen[plan.label] += 1
        if seen[plan.label] > 1:
            plans[at] = replace(plan, label=f"{plan.label} ({seen[plan.label]})")
    return plans
