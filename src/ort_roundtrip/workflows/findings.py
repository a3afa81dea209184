"""Enter a finding in the report, with its bundle, and say it in words."""

import textwrap
from collections.abc import Sequence
from typing import Literal

from ort_roundtrip.engine.run import Attempt
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.report.report import Report, Row
from ort_roundtrip.report.wording import case_text, finding_text, replay_command
from ort_roundtrip.settings import Settings
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Recipe
from ort_roundtrip.values.outcome import Finding

Origin = Literal["generated", "pinned", "model"]


def origin_of(case: Case) -> Origin:
    return "generated" if isinstance(case.model, Recipe) else "model"


class Filer:
    def __init__(self, settings: Settings, report: Report) -> None:
        self._settings, self._report = settings, report

    def count(self, finding: Finding, origin: str, cause: str) -> Row:
        """Return the row of that cause, which may be an earlier one."""
        return self._report.add_finding(
            {
                "stage": finding.stage,
                "symptom": finding.symptom,
                "message": finding.message,
                "origin": origin,
                "known": finding.known,
                "bundle": None,
                "repeats": None,
                "cause": cause,
                "count": 1,
            }
        )

    def bundle(
        self,
        row: Row,
        attempted: Attempt,
        finding: Finding,
        repeats: bool = True,
        clues: Sequence[str] = (),
    ) -> None:
        settings = self._settings
        folder = write_bundle(settings.out, attempted, finding, repeats)
        runtimes = {"--ort": settings.runtime, "--ort-baseline": settings.baseline}
        row["bundle"], row["repeats"] = folder.relative_to(settings.out).as_posix(), repeats
        row["case"] = case_text(attempted.trip.case)
        row["replay_options"] = [f"{flag}={spec}" for flag, spec in runtimes.items() if spec]
        if clues:
            row["explanation"] = list(clues)

    def replay_command(self, row: Row) -> str:
        return replay_command(self._settings.shown_out or self._settings.out, row)

    def story(self, case: Case, finding: Finding, row: Row) -> str:
        """All that a person needs to know of a finding that has a bundle."""
        confirmation = (
            "It repeats in a fresh worker."
            if row["repeats"]
            else "It did NOT repeat in a fresh worker: an earlier case may have set it up."
        )
        return "\n".join(
            [
                finding_text(case, finding),
                *row.get("explanation", ()),
                "",
                "Case:" if finding.symptom == "slower" else "Smallest case:",
                textwrap.indent(case_text(case), "    "),
                "",
                f"{confirmation} Its bundle has a standalone script and a draft bug report:",
                f"    {self.replay_command(row)}",
            ]
        )
