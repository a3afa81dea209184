"""File a finding: enter it in the report, write its bundle, and put it into words."""

import hashlib
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ort_roundtrip.engine.record import Record
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.report.script import inline_script, script_shows
from ort_roundtrip.report.wording import case_text, finding_text, replay_command
from ort_roundtrip.runtime.providers import Provider
from ort_roundtrip.settings import Settings
from ort_roundtrip.stopping import is_stopping
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.triage.ledger import Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import FindingRow, Origin

_SCRIPT_WORDS = {
    True: "a standalone script, which shows it too,",
    False: "a standalone script, which did NOT show it,",
    None: "a standalone script, which was not run to its end,",
}
_REPEAT_WORDS = {
    True: "It repeats in a fresh worker. ",
    False: "It did NOT repeat in a fresh worker: an earlier case may have set it up. ",
    None: "",
}
_CASE_HEADINGS = {True: "Smallest case:", False: "Case (shrinking ran out of time):", None: "Case:"}
# The experiment that tells a fault of this project's shape propagation from one of ORT.
_OUR_FAULT = "inputs-only-fix"


class Filed(NamedTuple):
    row: FindingRow
    # All that a person needs to know of a finding that has a bundle.
    story: str = ""


def origin_of(case: Case) -> Origin:
    return "model" if isinstance(case.model, ModelFile) else "generated"


@dataclass(frozen=True)
class Findings:
    settings: Settings
    report: Report
    ledger: Ledger

    def file(
        self,
        finding: Finding,
        origin: Origin,
        cause: object,
        failed: Record | None = None,
        *,
        clues: Iterable[str] = (),
        repeats: bool | None = True,
        shrunk: bool | None = None,
        runs_script: bool = True,
    ) -> Filed:
        """Count a case into the row of its cause. Given its record, that row gets a bundle.

        Findings with the same ledger entry, or else with the same `cause`, share a row. If
        `repeats` is None, the run of the bundle's script stands in for a fresh worker.
        """
        entry, bug = self.ledger.get(finding.known), self.ledger.cause_of(finding.known)
        known = bug.id if bug else finding.known
        row = self.report.add_finding(
            FindingRow(
                finding.stage,
                finding.symptom,
                finding.message,
                origin,
                known,
                bug.title if bug else None,
                list(finding.passes),
                list(entry.cure if entry else finding.cures),
                list(finding.operators),
                finding.regression,
                finding.old,
                finding.fails,
                cause=known or hashlib.sha256(repr(cause).encode()).hexdigest()[:8],
            )
        )
        if failed and row.bundle is None:
            row.explanation = [*_causes(failed, finding), *clues]
            is_of_ort = _OUR_FAULT not in finding.cures and not failed.compares_two_files
            out, runs_script = self.settings.out, runs_script and not is_stopping()
            inline = inline_script(failed) if runs_script else None
            folder = write_bundle(out, failed, finding, repeats, row.explanation, is_of_ort, inline)
            row.bundle, row.case = folder.relative_to(out).as_posix(), case_text(failed.case)
            row.replay_options = self._replay_options(failed.runtime.provider)
            row.replay_options += [f"--custom-ops={p}" for p in failed.case.options.custom_ops]
            row.repeats, row.shrunk = repeats, shrunk
            if runs_script:
                row.script_fails = bool(inline) or script_shows(folder, failed)
                row.repeats = (row.script_fails or None) if repeats is None else repeats
        return Filed(row, "\n".join(self._story(failed, finding, row)) if failed else "")

    def _replay_options(self, provider: Provider) -> list[str]:
        given = {"--ort": self.settings.runtime, "--ort-baseline": self.settings.baseline}
        if provider.library or provider.given_options:
            # The bundle has only its name.
            given["--ort-provider"] = self.settings.provider
        return [f"{flag}={spec}" for flag, spec in given.items() if spec]

    def _story(self, failed: Record, finding: Finding, row: FindingRow) -> Iterator[str]:
        if finding.known and finding.regression:
            yield f"REGRESSION by the known bug {row.known}: {row.title}"
        elif finding.known:
            yield f"It is the known bug {row.known}: {row.title}"
        yield finding_text(failed.case, finding)
        yield from row.explanation
        yield f"\n{_CASE_HEADINGS[row.shrunk]}"
        yield textwrap.indent(case_text(failed.case), "    ")
        script = _SCRIPT_WORDS[row.script_fails]
        has_draft = (self.settings.out / (row.bundle or "") / "report.md").exists()
        contents = f"{script} and a draft bug report" if has_draft else script.rstrip(",")
        yield f"\n{_REPEAT_WORDS[row.repeats]}Its bundle has {contents}:"
        yield f"    {replay_command(self.settings.shown_out or self.settings.out, row)}"


def _causes(failed: Record, finding: Finding) -> Iterator[str]:
    """Say what the experiments and the baseline showed."""
    if _OUR_FAULT in finding.cures:
        yield (
            "This is a fault of ort-roundtrip, not of ORT: the model is right when only its "
            "inputs' shapes are fixed, and wrong with the inner shapes that ort-roundtrip wrote."
        )
    elif finding.passes and not failed.failure.passes:
        yield f"It goes away with {', '.join(finding.passes)} turned off."
    if finding.cures and _OUR_FAULT not in finding.cures:
        yield f"It goes away {'; or '.join(map(worded, finding.cures))}."
    is_silent = failed.failure.basis in ("control", "untouched", "tool")
    if is_silent and failed.oracle.is_generated and not failed.has_reference:
        yield "The expected values are ORT's own: onnx.reference has not confirmed them."
    if finding.regression and not finding.cost:
        yield f"It is a regression: the baseline, {failed.runtimes.baseline}, does not have it."
