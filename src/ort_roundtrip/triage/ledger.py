"""Known faults and limits of ORT. An entry is a suspicion, until its cure bears it out."""

import glob
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures.precisions import COMPUTES_IN
from ort_roundtrip.generate.features import Part
from ort_roundtrip.generate.workloads.workload import Workload
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.releases import range_text
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.triage.experiments import require_experiment
from ort_roundtrip.triage.facts import OUTLINE_FACTS, all_hold, fact_groups
from ort_roundtrip.triage.triggers import as_tuple, is_triggered, require_trigger
from ort_roundtrip.triage.vocabulary import require_among, require_cost_fact, require_fact
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import checked_format, read_case, read_text
from ort_roundtrip.values.models import ModelFile, Mutant
from ort_roundtrip.values.outcome import CONTROL, OPTIMIZED, TIMES, Against, Cost, Finding, Symptom
from ort_roundtrip.values.steps import Step

LEDGER_FORMAT = 2
STAGES = (CONTROL, OPTIMIZED, *(step.tag for step in Step.__subclasses__()))

Texts = str | tuple[str, ...]
Kind = Literal["bug", "limit", "cost"]
# How likely a real model is to meet a fault.
Likelihood = Literal["likely", "possible", "contrived"]
Metric = Literal["load", "run", "load-memory", "run-memory", "saved-bytes", "nodes"]
# The blame for a cost that most operators show alike.
ANY = "any"
# By how much a cost may exceed its entry's before it is new. Sizes repeat, and times do not.
_SLACK_OF_A_SIZE, _SLACK_OF_A_TIME, _SLACK_ON_ANOTHER_PROCESSOR = 1.2, 1.5, 3.0
_COST_KEYS = ("blames", "growth", "against", "processor")


@dataclass(frozen=True, kw_only=True)
class _Words:
    """The keys of an entry that need no parsing. docs/formats.md describes every key."""

    id: str
    title: str
    # The entry for the same cause, under whose id a report counts this one.
    same_as: str = ""
    likelihood: Likelihood | None = None
    system: Literal["Linux", "Windows", "Darwin"] | None = None
    against: Against = "runtime"
    processor: str = ""
    upstream: str = ""
    workaround: str = ""
    notes: str = ""


@dataclass(frozen=True, kw_only=True)
class _Table(_Words):
    """An entry as it is written."""

    releases: Texts
    symptoms: Symptom | tuple[Symptom, ...] = ()
    stages: Texts = STAGES
    message: str = ""
    facts: Texts = ()
    cure: Texts = ()
    trigger: dict[str, Any] | tuple[Any, ...] = ()
    provider: str = "cpu"
    unsteady: bool = False
    some_processors: bool = False
    blames: Texts = ()
    growth: dict[Metric, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Entry(_Words):
    # A limit is behaviour that ORT means to have. A case that meets one is unsupported.
    kind: Kind
    # Alternatives, for a fault that was fixed and came back.
    releases: tuple[SpecifierSet, ...]
    provider: str
    stages: tuple[str, ...]
    symptoms: tuple[str, ...]
    message: re.Pattern[str]
    # One fact of each group must hold.
    facts: tuple[tuple[str, ...], ...]
    # Experiments that together remove the failure. A limit needs none, nor does a `trigger`.
    cure: tuple[str, ...]
    trigger: tuple[Part, ...]
    # A memory error: it may not show each time, and it may spoil the process for later cases.
    is_unsteady: bool
    # It hangs on which kernels the processor has, so its pinned case need not show it here.
    is_of_some_processors: bool
    # For a cost: the operators or passes at fault, and the largest ratio seen for each metric.
    blames: tuple[str, ...]
    growth: Mapping[str, float]
    file: Path

    @property
    def is_limit(self) -> bool:
        return self.kind == "limit"

    @property
    def pinned_case(self) -> Path:
        return self.file.parent / ("cases/costs" if self.growth else "cases") / f"{self.id}.json"

    @property
    def passes(self) -> list[str]:
        """The passes and rules that its cure turns off, which may be several names of one pass."""
        return [
            name
            for cure, *names in map(str.split, self.cure)
            if cure == "disable"
            for name in names
        ]

    @property
    def pinned_cost(self) -> Cost:
        return Cost(self.against, next(iter(self.growth)), self.blames[:1])

    def is_in_release(self, version: Version) -> bool:
        # A development build counts as the release that it leads to.
        return any(Version(version.base_version) in span for span in self.releases)

    def covers(self, version: Version, provider: str) -> bool:
        return provider == self.provider and self.is_in_release(version)

    def is_in(self, runtime: Runtime) -> bool:
        # Every session has the CPU provider, and the loader and optimizer that go with it.
        present = (runtime.provider.name, provider_named("cpu").name)
        return any(self.covers(runtime.version, name) for name in present)

    def looks_like(self, finding: Finding) -> bool:
        return (
            finding.stage in self.stages
            and finding.symptom in self.symptoms
            and self.message.search(" ".join(finding.message.split())) is not None
        )

    def fits(self, case: Case, finding: Finding, facts: frozenset[str]) -> bool:
        is_due = is_triggered(self.trigger, case, finding.steps_begun, finding.facts)
        return is_due and all_hold(self.facts, facts)

    def lies_between(self, runtimes: Runtimes) -> bool:
        """Return whether a cost should show. Where the baseline has it too, any growth is new."""
        is_shared = self.against == "runtime" and self.is_in_release(runtimes.baseline.version)
        return self.is_in_release(runtimes.runtime.version) and not is_shared

    def describes(self, cost: Cost, facts: frozenset[str]) -> bool:
        """Return whether this is an entry for that cost, whatever its size."""
        is_blamed = ANY in self.blames or not set(self.blames).isdisjoint(cost.blames)
        is_alike = self._growth_of(cost.metric) > 0 and cost.against == self.against
        return is_alike and is_blamed and all_hold(self.facts, facts)

    def _growth_of(self, metric: str) -> float:
        """A slower kernel slows the first run too."""
        return self.growth.get(metric) or self.growth.get(metric.removeprefix("first-"), 0)

    def allows(self, cost: Cost, processor: str) -> bool:
        slack = _SLACK_OF_A_SIZE
        if cost.metric in TIMES:
            slack = _SLACK_OF_A_TIME if processor == self.processor else _SLACK_ON_ANOTHER_PROCESSOR
        return cost.least_ratio <= self._growth_of(cost.metric) * slack

    def may_fit(self, case: Case, outline: frozenset[str]) -> bool:
        """Return whether the case could meet this entry, from the `outline_facts` of its model."""
        quick = (group for group in self.facts if all(map(_is_of_outline, group)))
        return all_hold(quick, outline) and is_triggered(self.trigger, case, None, ())

    @property
    def release_range(self) -> str:
        return range_text(self.releases)


def _is_of_outline(fact: str) -> bool:
    return fact in OUTLINE_FACTS or fact.startswith(("op=", "type=", "ir="))


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    def on(self, system: str) -> "Ledger":
        return Ledger(tuple(entry for entry in self.entries if entry.system in (None, system)))

    def in_every_release(self) -> "Ledger":
        return Ledger(tuple(replace(entry, releases=(SpecifierSet(),)) for entry in self.entries))

    def get(self, entry_id: str | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == entry_id), None)

    def cause_of(self, entry_id: str | None) -> Entry | None:
        """Return the entry that a report names for that one: the one it is the same as, if any."""
        entry = self.get(entry_id)
        return entry and (self.get(entry.same_as) or entry)

    def pinned_costs(self, runtimes: Runtimes) -> list[Entry]:
        """Return the known costs that should show between the two runtimes."""
        costs = (each for each in self.entries if each.growth and each.against == "runtime")
        pinned = (
            each for each in costs if each.lies_between(runtimes) and each.pinned_case.is_file()
        )
        return list(pinned) if runtimes.runtime.provider.is_cpu else []

    def entries_for_cost(self, case: Case, cost: Cost, runtimes: Runtimes) -> list[Entry]:
        """Return the entries that describe a cost, the most specific first."""
        if isinstance(case.model, Architecture):
            facts = frozenset([f"type={COMPUTES_IN.get(case.model.precision, 'float')}"])
        elif isinstance(case.model, Mutant):
            facts = Workload(case).facts
        else:
            return []
        here = (entry for entry in self.entries if entry.lies_between(runtimes))
        alike = (entry for entry in here if entry.describes(cost, facts))
        return sorted(alike, key=lambda entry: ANY in entry.blames)

    def known_cost(self, case: Case, cost: Cost, runtimes: Runtimes) -> Entry | None:
        entries, processor = self.entries_for_cost(case, cost, runtimes), runtimes.runtime.processor
        return next((entry for entry in entries if entry.allows(cost, processor)), None)


def read_pinned(path: Path) -> Case:
    """Read a pinned case, whose model and inputs are looked for from its own folder."""
    case = read_case(path)
    if isinstance(case.model, ModelFile):
        # Earlier releases left the inputs where they were, as seen from the working folder.
        inputs = tuple(
            str(path.parent / each if (path.parent / each).exists() else each)
            for each in case.model.input_paths
        )
        model = replace(case.model, path=str(path.parent / case.model.path), inputs=inputs or None)
        return replace(case, model=model)
    return case


def shipped_ledgers() -> list[Path]:
    """known_bugs.toml, and the files beside it for one provider, system or part of ORT."""
    return sorted((suite_root() / "fixtures").glob("known_bugs*.toml"))


def shipped_entries() -> list[Entry]:
    return [entry for path in shipped_ledgers() for entry in read_ledger(path)]


def open_ledger(choice: str | None) -> Ledger:
    """Read what `--ort-ledger` names: the shipped ledger, with a file's entries added, or `off`."""
    if choice == "off":
        # Limits stay, or what ORT documents would be reported as a fault.
        return Ledger(tuple(entry for entry in shipped_entries() if entry.is_limit))
    paths = [*shipped_ledgers(), *([Path(choice)] if choice else [])]
    entries = {entry.id: entry for path in paths for entry in read_ledger(path)}
    for twin in (entry for entry in entries.values() if entry.same_as):
        causes = (e.id for e in entries.values() if e.kind == twin.kind and not e.same_as)
        try:
            require_among(glob.escape(twin.same_as), causes, f"{twin.kind} of its own with the id")
        except InputError as error:
            raise InputError(f"{twin.file}, {twin.kind} {twin.id!r}, at same_as: {error}") from None
    return Ledger(tuple(entries.values()))


def read_ledger(path: Path) -> list[Entry]:
    try:
        document = checked_format(tomllib.loads(read_text(path)), path, LEDGER_FORMAT)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    entries: dict[str, Entry] = {}
    for entry in _entries(document, path):
        if entries.setdefault(entry.id, entry) is not entry:
            raise InputError(f"{path} has two entries with the id {entry.id!r}.")
    return list(entries.values())


def _entries(document: dict[str, Any], path: Path) -> Iterator[Entry]:
    for kind, tables in document.items():
        if kind == "format":
            continue
        if kind not in get_args(Kind) or not isinstance(tables, list):
            raise InputError(
                f"{path}: {kind!r} is unknown. Entries are [[bug]] or [[limit]], or [[cost]]."
            )
        for number, data in enumerate(tables, 1):
            name = data.get("id", number) if isinstance(data, dict) else number
            place = f"{path}, {kind} {name!r}"
            table = decoded(data, _Table, place)
            try:
                if stray := [key for key in _COST_KEYS if key in data and kind != "cost"]:
                    raise InputError(f"only a [[cost]] has {stray[0]}.")
                yield _entry(table, cast(Kind, kind), path)
            except InvalidSpecifier as error:
                raise InputError(f'{place}: {error}. Write releases as ">=1.21,<1.24".') from None
            except re.error as error:
                raise InputError(f"{place}: message is no regular expression: {error}.") from None
            except InputError as error:
                raise InputError(f"{place}: {error}") from None


def _entry(table: _Table, kind: Kind, path: Path) -> Entry:
    needed = ["stages", "symptoms", "message" if table.trigger or kind == "limit" else "cure"]
    needed = ["id", "title", "releases", *(["blames", "growth"] if kind == "cost" else needed)]
    if missing := [key for key in needed if not getattr(table, key)]:
        raise InputError(f"it needs {', '.join(missing)}.")
    facts = fact_groups(as_tuple(table.facts))
    for stage in as_tuple(table.stages):
        require_among(stage, STAGES, "stage")
    for fact in (fact for group in facts for fact in group):
        (require_cost_fact if kind == "cost" else require_fact)(fact)
    if min(table.growth.values(), default=2) <= 1:
        raise InputError("a growth is a ratio over 1, such as { run = 2.5 }.")
    for experiment in as_tuple(table.cure):
        require_experiment(experiment)
    require_trigger(as_tuple(table.trigger))
    return Entry(
        **{each.name: getattr(table, each.name) for each in fields(_Words)},
        kind=kind,
        releases=tuple(SpecifierSet(span) for span in as_tuple(table.releases)),
        provider=provider_named(table.provider).name,
        stages=as_tuple(table.stages),
        symptoms=as_tuple(table.symptoms),
        message=re.compile(table.message),
        facts=facts,
        cure=as_tuple(table.cure),
        trigger=as_tuple(table.trigger),
        is_unsteady=table.unsteady,
        is_of_some_processors=table.some_processors,
        blames=as_tuple(table.blames),
        growth={str(metric): ratio for metric, ratio in table.growth.items()},
        file=path,
    )
