"""Enter a finding in the report, with its bundle, and say it in words."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal

from ort_roundtrip.engine.record import Record
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.report.report import Report, Row
from ort_roundtrip.report.script import script_shows
from ort_roundtrip.report.wording import case_text, cause_lines, finding_text, replay_command
from ort_roundtrip.settings import Settings
from ort_roundtrip.stopping import is_stopping
from ort_roundtrip.triage.ledger import Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding

Origin = Literal["generated", "pinned", "model"]

_SCRIPT_WORDS = {
    True: "a standalone script, which shows it too,",
    False: "a standalone script, which did NOT show it,",
    None: "a standalone script, which was not run to its end,",
}


def origin_of(case: Case) -> Origin:
    return "model" if isinstance(case.model, ModelFile) else "generated"


class Findings:
    def __init__(self, settings: Settings, report: Report, ledger: Ledger) -> None:
        self._settings, self._report, self._ledger = settings, report, ledger

    def count(self, finding: Finding, origin: str, cause: str) -> Row:
        """Return the row of that cause, which may be an earlier one."""
        entry, title = self._ledger.get(finding.known), self._ledger.title_of(finding.known)
        return self._report.add_finding(
            {
                "stage": finding.stage,
                "symptom": finding.symptom,
                "message": finding.message,
                "origin": origin,
                "known": finding.known,
                "passes": list(finding.passes),
                "cures": list(entry.cure if entry else finding.cures),
                "operators": list(finding.operators),
                "regression": finding.regression,
                "fails": finding.fails,
                "bundle": None,
                "repeats": None,
                "cause": finding.known or cause,
                "count": 1,
            }
            | ({"title": title} if title else {})
        )

    def bundle(
        self,
        row: Row,
        failed: Record,
        finding: Finding,
        repeats: bool = True,
        clues: Sequence[str] = (),
        releases: Sequence[str] = (),
    ) -> None:
        """`clues` are sentences on its cause, and `releases` on where it is and is not."""
        settings = self._settings
        folder = write_bundle(settings.out, failed, finding, repeats, releases)
        runtimes = {"--ort": settings.runtime, "--ort-baseline": settings.baseline}
        provider = failed.runtimes.runtime.provider
        if provider.library or provider.given_options:
            # The bundle has only its name.
            runtimes["--ort-provider"] = settings.provider
        row["bundle"], row["repeats"] = folder.relative_to(settings.out).as_posix(), repeats
        row["case"] = case_text(failed.case)
        row["replay_options"] = [f"{flag}={spec}" for flag, spec in runtimes.items() if spec]
        if explanation := [*cause_lines(failed, finding), *clues, *releases]:
            row["explanation"] = explanation
        row["script_fails"] = None if is_stopping() else script_shows(folder, failed)

    def replay_command(self, row: Row) -> str:
        return replay_command(self._settings.shown_out or self._settings.out, row)

    def story(self, case: Case, finding: Finding, row: Row) -> str:
        """All that a person needs to know of a finding that has a bundle."""
        return "\n".join(self._story(case, finding, row))

    def _story(self, case: Case, finding: Finding, row: Row) -> Iterator[str]:
        if finding.known:
            yield f"REGRESSION: the known bug {finding.known} is back: {row['title']}"
        yield finding_text(case, finding)
        yield from row.get("explanation", ())
        headings = {
            True: "Smallest case:",
            False: "Case (shrinking ran out of time):",
            None: "Case:",
        }
        yield f"\n{headings[row.get('shrunk')]}"
        yield textwrap.indent(case_text(case), "    ")
        confirmation = (
            "It repeats in a fresh worker."
            if row["repeats"]
            else "It did NOT repeat in a fresh worker: an earlier case may have set it up."
        )
        script = _SCRIPT_WORDS[row["script_fails"]]
        yield f"\n{confirmation} Its bundle has {script} and a draft bug report:"
        yield f"    {self.replay_command(row)}"
