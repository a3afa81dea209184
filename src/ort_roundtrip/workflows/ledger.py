"""Add a bug to a ledger file, or record its fix. The file keeps its comments and its layout."""

import filecmp
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomlkit
from onnx import numpy_helper
from packaging.version import Version

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle, save_arrays
from ort_roundtrip.report.draft import title_of
from ort_roundtrip.runtime.environments import spec_of_release
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.text import Say
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.drafting import draft_cost_entry, draft_entry
from ort_roundtrip.triage.known import at_same_fault, finding_of
from ort_roundtrip.triage.ledger import (
    LEDGER_FORMAT,
    Entry,
    Ledger,
    open_ledger,
    read_pinned,
)
from ort_roundtrip.triage.releases import Sighting, announced, releases_around
from ort_roundtrip.triage.run import Run, open_runtimes
from ort_roundtrip.triage.verdict import Triage
from ort_roundtrip.triage.vocabulary import require_among
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import read_case, read_text, write_case, write_text
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import COST, TIMES, Cost, Finding, Symptom
from ort_roundtrip.values.steps import Substitute
from ort_roundtrip.workflows.replay import replayed

_EXPERIMENT_SECONDS = 120
_UNSTEADY_TRIES = 20


def add(path: Path, bundle: Bundle, settings: Settings, say: Say) -> None:
    entries = _whole_ledger(path).entries
    finding, seen = bundle.finding, Version(Version(bundle.runtime.version).base_version)
    if finding.known:
        raise InputError(f"The ledger has this bug already, as {finding.known}.")
    if any(isinstance(step, Substitute) for step in bundle.case.steps):
        raise InputError(
            "This bundle compares two model files, and that they differ is no bug of ORT. "
            "If ORT fails on one of them, run `check` on it and add that bundle."
        )
    cost = finding.cost
    if cost and (finding.stage != COST or isinstance(bundle.case.model, ModelFile)):
        raise InputError(
            "The ledger cannot hold a slowdown or a growth that the cost sweep did not find. "
            "Raise --ort-margin to allow a slowdown."
        )
    for entry in (entry for entry in entries if entry.pinned_case.is_file()):
        is_alike = cost.metric in entry.growth if cost else entry.looks_like(finding)
        is_listed = is_alike and entry.is_in_release(seen)
        if is_listed and _is_of_bundle(read_pinned(entry.pinned_case), bundle):
            advice = " If it has got worse, raise that entry's growth." if cost else ""
            raise InputError(f"The ledger has this case already, as {entry.id}.{advice}")
    if cost:
        releases = _releases(bundle, seen, settings, say)
        table = draft_cost_entry(cost, title_of(bundle.case, finding), releases, bundle.processor)
        _append(path, "cost", table, path.parent / "cases" / "costs", bundle, say)
        return
    if not finding.passes and not finding.cures:
        finding = _diagnosed_anew(bundle, settings.runtime or spec_of_release(str(seen)), settings)
    releases = _releases(bundle, seen, settings, say)
    table = draft_entry(bundle.case, finding, title_of(bundle.case, finding), releases)
    if not provider_named(bundle.runtime.provider).is_cpu:
        table["provider"] = bundle.runtime.provider
    _append(path, "bug", table, path.parent / "cases", bundle, say)


def _is_of_bundle(pinned: Case, bundle: Bundle) -> bool:
    """Return whether the case is the bundle's. A user's model was pinned as a copy."""
    if isinstance(pinned.model, ModelFile) and bundle.source.path:
        copy = Path(pinned.model.path)
        is_copy = copy.is_file() and filecmp.cmp(copy, bundle.source.path, shallow=False)
        return is_copy and replace(pinned, model=bundle.case.model) == bundle.case
    return pinned == bundle.case


def _whole_ledger(path: Path) -> Ledger:
    return open_ledger(str(path) if path.exists() else None)


def _append(
    path: Path, kind: str, table: dict[str, Any], cases: Path, bundle: Bundle, say: Say
) -> None:
    taken = {entry.id for entry in _whole_ledger(path).entries}
    taken.update(file.stem for file in cases.glob("*"))
    names = (table["id"], *(f"{table['id']}-{number}" for number in range(2, len(taken) + 3)))
    table["id"] = next(name for name in names if name not in taken)
    pinned = cases / f"{table['id']}.json"
    write_case(pinned, _pinned(bundle, pinned.with_suffix("")))
    _edit(path, lambda document: document.setdefault(kind, tomlkit.aot()).append(table))
    say(f"\n[[{kind}]]\n{tomlkit.dumps(table)}")
    say(f"Added to {path}, with the pinned case {pinned}.")
    say("Give it a title that says what goes wrong, and narrow its facts where you can.")


def _provider(settings: Settings, stored: str) -> str:
    """Prefer --ort-provider, since a bundle stores no plugin's library or options."""
    return stored if settings.provider == Settings.provider else settings.provider


def _diagnosed_anew(bundle: Bundle, spec: str | None, settings: Settings) -> Finding:
    """An older bundle has no experiments, and for some faults none helps."""
    provider = _provider(settings, bundle.runtime.provider)
    with (
        open_runtimes(
            replace(settings, runtime=spec, provider=provider, baseline=_good(bundle))
        ) as runtimes,
        run_case(bundle.case, runtimes, bundle.source) as record,
    ):
        if failed := at_same_fault(record, bundle.finding):
            return diagnosed(failed, finding_of(failed), _EXPERIMENT_SECONDS)
    raise InputError(
        f"{runtimes.runtime} does not show this fault. Name a runtime that does with --ort."
    )


def _good(bundle: Bundle) -> str | None:
    """Return the bundle's baseline, if the finding may show only beside one."""
    finding = bundle.finding
    is_relative = finding.cost.against == "runtime" if finding.cost else finding.regression
    return bundle.baseline if is_relative else None


def _releases(bundle: Bundle, seen: Version, settings: Settings, say: Say) -> str:
    good = _good(bundle)

    def sighting(version: Version) -> Sighting:
        # The baseline is good, and so what lies beyond it is another matter.
        if good and (version <= Version(good) < seen or seen < Version(good) <= version):
            return Sighting(False)
        on = replace(settings, runtime=str(version), baseline=good, provider=Settings.provider)
        return _sighting(bundle.case, bundle.source, bundle.finding, on)

    has_it = cache(announced(sighting, say))
    needs_baseline = bundle.finding.cost and bundle.finding.cost.against == "runtime"
    is_released = seen in RELEASES and (Version(good) in RELEASES if good else not needs_baseline)
    try:
        if provider_named(bundle.runtime.provider).is_cpu and is_released and has_it(seen):
            return releases_around(seen, lambda version: bool(has_it(version)))
    except InputError as error:
        say(f"warning: other releases could not be tried: {str(error).splitlines()[0]}")
    return f"=={seen}"


def _sighting(case: Case, source: Source | None, sought: Finding, settings: Settings) -> Sighting:
    with open_runtimes(settings) as runtimes:
        run = Run(settings, runtimes, open_ledger("off"))
        try:
            with replayed(run, case, source, sought) as verdict:
                return Sighting.of(verdict, sought)
        except InputError as error:
            return Sighting(None, str(error).partition("\n")[0])


def _pinned(bundle: Bundle, folder: Path) -> Case:
    """Copy a user's model, inputs and stored outputs, which may all be gone tomorrow."""
    case, source = bundle.case, bundle.source
    if not isinstance(case.model, ModelFile) or source.path is None:
        return case
    folder.mkdir(parents=True)
    shutil.copyfile(source.path, folder / source.path.name)
    copy_data_files(source.model, source.folder, folder)
    # An input that differs from one set to the next was derived, and will be again.
    first, *others = map(source.feeds, bundle.sizes)
    given = {
        name: array
        for name, array in first.items()
        if all(np.array_equal(array, each[name], array.dtype.kind == "f") for each in others)
    }
    inputs = []
    if given:
        save_arrays(folder / "inputs.npz", given)
        inputs.append(f"{folder.name}/inputs.npz")
    for number, (name, array) in enumerate(source.stored.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"output_{number}.pb")
    if source.stored:
        inputs.append(folder.name)
    path = f"{folder.name}/{source.path.name}"
    return replace(case, model=replace(case.model, path=path, inputs=tuple(inputs) or None))


def retire(path: Path, entry_id: str, settings: Settings, say: Say) -> None:
    """End a bug, and each entry that is the same as it, at the runtime under test's version."""
    ledger = _whole_ledger(path)
    bugs = [entry for entry in ledger.entries if not entry.is_limit]
    require_among(entry_id, (entry.id for entry in bugs), "bug")
    if not (entries := [entry for entry in bugs if entry_id in (entry.id, entry.same_as)]):
        raise InputError(f"Name one bug in place of {entry_id!r}.")
    provider = (ledger.get(entry_id) or entries[0]).provider
    with open_runtime(settings.runtime, _provider(settings, provider)) as runtime:
        fixed = Version(runtime.version.base_version)
        later = [fixed, *(release for release in RELEASES if release > fixed)]
        entries = [
            e for e in entries if e.provider == provider and any(map(e.is_in_release, later))
        ]
        if not entries:
            say(f"{entry_id} is not listed for {fixed} or later, so a return would be seen.")
        for entry in entries:
            if entry.kind == "cost":
                _require_cost_gone(entry, settings, say)
            else:
                _require_fixed(entry, ledger, Runtimes(runtime, runtime, settings.timeout), say)
    for entry in entries:
        _end(path, entry, fixed)
        say(f"{entry.id} is fixed from {fixed} on, in {path}. If it comes back, the run fails.")


def _end(path: Path, entry: Entry, fixed: Version) -> None:
    spans = [_up_to(str(span), fixed) for span in entry.releases]

    def close(document: tomlkit.TOMLDocument) -> None:
        bugs = document.setdefault(entry.kind, tomlkit.aot())
        if entry.file != path:
            bugs.append(_table_of(entry))
            _copy_pinned(
                entry, path.parent / entry.pinned_case.parent.relative_to(entry.file.parent)
            )
        table = next(table for table in bugs if table["id"] == entry.id)
        table["releases"] = spans if len(spans) > 1 else spans[0]

    _edit(path, close)


def _up_to(span: str, fixed: Version) -> str:
    return ",".join([*sorted(span.split(","), reverse=True), f"<{fixed}"])


def _require_fixed(entry: Entry, ledger: Ledger, runtimes: Runtimes, say: Say) -> None:
    if not entry.pinned_case.is_file():
        say(f"warning: there is no {entry.pinned_case}, so the fix was not tested")
        return
    others = (each for each in ledger.on(runtimes.runtime.system).entries if each.id != entry.id)
    triage = Triage(runtimes, Ledger((*Ledger((entry,)).in_every_release().entries, *others)))
    for _ in range(_UNSTEADY_TRIES if entry.is_unsteady else 1):
        with triage.verdict(read_pinned(entry.pinned_case)) as verdict:
            if any(fault.finding.known == entry.id for fault in verdict.known):
                state = "still has it"
            elif verdict.outcome.status == "failed":
                state = "fails its pinned case, in a way that the entry does not describe"
            elif verdict.outcome.unsupported:
                state = "cannot run its pinned case"
            else:
                continue
        raise InputError(
            f"{entry.id} stays: {runtimes.runtime} {state}. "
            "Name the runtime that has the fix with --ort."
        )


def _require_cost_gone(entry: Entry, settings: Settings, say: Say) -> None:
    """Refuse unless the pinned case costs no more than on the release before the entry's first."""
    before = list(takewhile(lambda release: not entry.is_in_release(release), RELEASES))
    if not entry.pinned_case.is_file() or not (before or entry.against == "step"):
        say("warning: there is no pinned case, or no release before it, so the fix was not tested")
        return
    on = replace(settings, baseline=str(before[-1]) if entry.against == "runtime" else None)
    for metric in entry.growth:
        symptom: Symptom = "slower" if metric in TIMES else "larger"
        sought = Finding(COST, symptom, "", cost=Cost(entry.against, metric))
        seen = _sighting(read_case(entry.pinned_case), None, sought, on)
        if seen.is_bad is not False:
            state = "still costs more" if seen.is_bad else f"cannot be measured ({seen.detail})"
            raise InputError(
                f"{entry.id} stays: its pinned case {state}. "
                "Name the runtime that has the fix with --ort."
            )


def _table_of(entry: Entry) -> Any:
    """A user's entry takes the place of the shipped one of that id."""
    tables = tomlkit.parse(read_text(entry.file)).unwrap()[entry.kind]
    return next(table for table in tables if table["id"] == entry.id)


def _copy_pinned(entry: Entry, folder: Path) -> None:
    if entry.pinned_case.is_file():
        write_case(folder / entry.pinned_case.name, read_pinned(entry.pinned_case))


def _edit(path: Path, change: Callable[[tomlkit.TOMLDocument], None]) -> None:
    document = tomlkit.parse(read_text(path) if path.exists() else "format = 0\n")
    document["format"] = LEDGER_FORMAT
    change(document)
    write_text(path.resolve(), tomlkit.dumps(document))
