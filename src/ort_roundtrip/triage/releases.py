"""Find the release at which a behaviour changed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import what_happened
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.triage.verdict import Verdict
from ort_roundtrip.values.outcome import Finding

# True if the release is bad, False if it is good, None if it cannot tell.
Probe = Callable[[Version], bool | None]


class Sighting(NamedTuple):
    """Whether one release has a fault."""

    is_bad: bool | None
    detail: str = ""

    @classmethod
    def of(cls, verdict: Verdict, sought: Finding) -> "Sighting":
        finding, unsupported = verdict.outcome.finding, verdict.outcome.unsupported
        if any(fault.finding.signature == sought.signature for fault in verdict.faults):
            return cls(True)
        if unsupported:
            return cls(None, unsupported)
        if finding and not verdict.record.is_complete:
            return cls(None, f"another fault: {what_happened(finding.symptom, finding.stage)}")
        return cls(False)

    def __str__(self) -> str:
        word = {True: "bad", False: "good", None: "cannot tell"}[self.is_bad]
        return f"{word} ({self.detail})" if self.detail else word


@dataclass(frozen=True)
class Boundary:
    """`first` is the first release seen to differ from `last`, the one seen before it."""

    last: Version
    first: Version
    is_fix: bool
    # Releases between the two that could not tell.
    skipped: tuple[Version, ...]

    @property
    def good(self) -> Version:
        return self.first if self.is_fix else self.last

    @property
    def bad(self) -> Version:
        return self.last if self.is_fix else self.first

    def __str__(self) -> str:
        return f"first {'fixed' if self.is_fix else 'bad'} release: {self.first}"


def release_number(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError(f"{text!r} is not a release number such as 1.23.0.") from None


def announced(judge: Callable[[Version], Sighting], say: Callable[[str], None]) -> Probe:
    def probe(version: Version) -> bool | None:
        reading = judge(version)
        say(f"{version}: {reading}")
        return reading.is_bad

    return probe


def require_range(good: Version, bad: Version) -> None:
    if good == bad:
        raise InputError("--good and --bad must be different releases.")


def bisect(is_bad: Probe, good: Version, bad: Version) -> Boundary:
    """Find the first bad release or, if `good` is the later one, the first fixed release."""
    require_range(good, bad)
    for name, version, wanted in (("bad", bad, True), ("good", good, False)):
        seen = is_bad(version)
        if seen is not wanted:
            what = {True: "has the fault", False: "does not have the fault", None: "cannot tell"}
            raise InputError(f"--{name}={version} {what[seen]}. Choose another release.")
    older, newer = sorted((good, bad))
    between = [release for release in RELEASES if older < release < newer]
    skipped = []
    while between:
        middle = between.pop(len(between) // 2)
        seen = is_bad(middle)
        if seen is None:
            skipped.append(middle)
        elif seen == (bad > good):
            newer = middle
        else:
            older = middle
        between = [release for release in between if older < release < newer]
    return Boundary(
        older, newer, good > bad, tuple(sorted(v for v in skipped if older < v < newer))
    )


def releases_around(seen: Version, has_it: Callable[[Version], bool]) -> str:
    """Return a specifier for the unbroken range of releases with a fault that `seen` has."""
    is_bad = cache(lambda version: version == seen or has_it(version))
    # The far ends come first, as most faults are old or still there.
    oldest, newest = RELEASES[0], RELEASES[-1]
    first = oldest if is_bad(oldest) else bisect(is_bad, oldest, seen).first
    return f">={first}" + ("" if is_bad(newest) else f",<{bisect(is_bad, newest, seen).first}")
