"""A bundle: all that it takes to see one finding again, or to report it upstream."""

import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ort_roundtrip.engine.run import Attempt
from ort_roundtrip.engine.source import Subject
from ort_roundtrip.engine.trip import Trip
from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.dtypes import DTYPES, Array
from ort_roundtrip.report.script import standalone_script
from ort_roundtrip.report.wording import draft_report
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_document, write_case, write_document, write_text
from ort_roundtrip.values.outcome import Finding

BUNDLE_FORMAT = 1
_SOURCE = "source/model.onnx"
_RAW_TYPES = {kind.code for kind in DTYPES.values() if not kind.native}


@dataclass(frozen=True)
class Bundle:
    case: Case
    finding: Finding
    provider: str
    # The stored model and inputs, so that a replay does not depend on today's generator.
    subject: Subject


def write_bundle(out: Path, attempt: Attempt, finding: Finding, repeats: bool) -> Path:
    trip = attempt.trip
    identity = f"{trip.case!r} {trip.runtimes.runtime} {finding.stage} {finding.symptom}"
    if finding.symptom == "slower":
        identity += repr(finding.facts)
    target = out / "bundles" / hashlib.sha256(identity.encode()).hexdigest()[:8]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        folder = Path(scratch) / "bundle"
        _store_files(trip, folder, _folders_needed(trip, finding))
        has_raw_outputs = any(
            output.type.tensor_type.elem_type in _RAW_TYPES
            for output in trip.subject.model.graph.output
        )
        script = standalone_script(attempt, finding, _SOURCE, has_raw_outputs)
        write_text(folder / "reproduce.py", script)
        write_text(folder / "report.md", draft_report(trip, finding, script, repeats))
        write_case(folder / "case.json", trip.case)
        write_document(folder / "bundle.json", BUNDLE_FORMAT, _manifest(trip, finding, repeats))
        put_in_place(folder, target)
    return target


def put_in_place(finished: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    try:
        finished.rename(target)
    except OSError:
        # A parallel run may have just stored the same finding.
        if not target.is_dir():
            raise


def _manifest(trip: Trip, finding: Finding, repeats: bool) -> dict[str, Any]:
    inexact = trip.subject.inexact
    return {
        "case": to_json(trip.case),
        "finding": to_json(finding),
        "repeats": repeats,
        "runtime": trip.runtimes.runtime.to_json(),
        "baseline": trip.runtimes.baseline.to_json(),
        "environment": trip.runtimes.runtime.environment,
        "sizes": list(trip.feeds),
        "inexact": None if inexact is None else sorted(inexact),
    }


def _folders_needed(trip: Trip, finding: Finding) -> set[Path]:
    """By the script, besides the source."""
    if finding.symptom != "slower":
        return set(filter(None, [trip.script_start()]))
    timed = [trip.previous, trip.stage] if "against=step" in finding.facts else []
    paths = [stage.path for stage in timed if stage.path != trip.source.path]
    return {trip.root / path.relative_to(trip.root).parts[0] for path in paths}


def _store_files(trip: Trip, folder: Path, others: set[Path]) -> None:
    source = folder / "files" / _SOURCE
    source.parent.mkdir(parents=True)
    shutil.copyfile(trip.source.path, source)
    copy_data_files(trip.subject.model, trip.source.folder, source.parent)
    for other in others:
        shutil.copytree(other, folder / "files" / other.name)
    for index, (sizes, feed) in enumerate(trip.feeds.items()):
        _save_arrays(folder / f"inputs-{index}.npz", feed)
        if sizes in trip.expected and not trip.expected_lines:
            _save_arrays(folder / f"expected-{index}.npz", trip.expected[sizes])


def _save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """By position, as a tensor's name need not be a file name. No pickle: strings go as text."""
    tensors = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    values = [array.astype(str) if array.dtype == object else array for array in tensors.values()]
    np.savez(path, *values, names=np.array(list(tensors), str))


def _load_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as stored:
        return {name: stored[f"arr_{i}"] for i, name in enumerate(stored["names"].tolist())}


def is_bundle(path: Path) -> bool:
    return (path / "bundle.json").is_file()


def read_bundle(folder: Path) -> Bundle:
    if not is_bundle(folder):
        raise InputError(
            f"{folder} is not a bundle: it has no bundle.json. "
            "Give one of the folders under bundles/ in a run's output."
        )
    manifest = read_document(folder / "bundle.json", BUNDLE_FORMAT)
    source = (folder / "files" / _SOURCE).absolute()
    try:
        feeds = {
            tuple(sizes): _load_arrays(folder / f"inputs-{index}.npz")
            for index, sizes in enumerate(manifest["sizes"])
        }
        subject = Subject(read_model(source), feeds.__getitem__, source)
        if manifest["inexact"] is not None:
            subject = replace(subject, path=None, inexact=frozenset(manifest["inexact"]))
        case = decoded(manifest["case"], Case, folder / "bundle.json")
        finding = decoded(manifest["finding"], Finding, folder / "bundle.json")
        return Bundle(case, finding, manifest["runtime"]["provider"], subject)
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"The bundle {folder} is incomplete or damaged: {error!r}") from None
