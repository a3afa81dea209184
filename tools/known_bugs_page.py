"""Write docs/known-bugs.md from the ledger: `python tools/known_bugs_page.py`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import get_args

from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.triage.ledger import Entry, Likelihood, shipped_entries

PAGE = suite_root() / "docs" / "known-bugs.md"
CPU, NEWEST = "CPUExecutionProvider", RELEASES[-1]
RATINGS = [*get_args(Likelihood), None]
HOW_TO_READ = f"""\
## How to read this page

| rating | a model meets the bug if |
|---|---|
| likely | a common exporter, quantizer or documented way of using ORT gives it the trigger |
| possible | it has something uncommon, which real models do have |
| contrived | it is legal, but hardly arises unless someone builds it on purpose |

The ratings are model-labelled: a language model judged each trigger, and no real models were
counted. It also judged which entries share a cause, from their symptoms, cures and releases. Such
entries stand in one row, and reports count them under the first id.

Each range comes from running the pinned case on all {len(RELEASES)} releases from {RELEASES[0]}. An
unsteady bug is a memory error, which does not show on every run. A row with no link has no report
that we know of. [Formats](formats.md#ledger) has the keys of an entry.
"""
MISUSE = """\
## Misuse that the suite avoids

These fail on every release, so no case does them.

- Making a shape input, such as a Reshape's shape, external. ORT cannot load that model.
- Saving an external model to another folder with no data-file name. The saved model keeps the
  source's references, so the suite copies the data files along.
- Saving under the source's own data-file name, in its folder. ORT empties that file first.
"""


@dataclass(frozen=True)
class Bug:
    """One cause: its entry, and then those that are the same as it."""

    entries: list[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def open_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_in_release(NEWEST)]

    @property
    def rating(self) -> Likelihood | None:
        """What is left of a bug that was mended in part may be less likely than the whole."""
        entries = self.open_entries or self.entries
        return min((e.likelihood or self.first.likelihood for e in entries), key=RATINGS.index)

    @property
    def is_silent(self) -> bool:
        """Many errors now and then show as a wrong shape, which makes none of them silent."""
        symptoms = {symptom for entry in self.entries for symptom in entry.symptoms}
        return "wrong-value" in symptoms or symptoms == {"wrong-shape"}


def workaround(entry: Entry) -> str:
    if entry.workaround:
        return entry.workaround
    if entry.passes:
        return f"`disabled_optimizers={entry.passes}`".replace("'", '"')
    # These only show where a fault lies.
    cures = [cure for cure in entry.cure if not cure.startswith("cut ")]
    return f"It goes away {' and '.join(map(worded, cures))}." if cures else ""


def link(entry: Entry) -> str:
    if not entry.pinned_case.exists():
        return entry.id
    return f"[{entry.id}](../{entry.pinned_case.relative_to(suite_root()).as_posix()})"


def what_goes_wrong(bug: Bug) -> str:
    first, *twins = bug.entries
    urls = dict.fromkeys(entry.upstream for entry in bug.entries if entry.upstream)
    reports = "".join(f" Upstream: [{url.rpartition('/')[2]}]({url})." for url in urls)
    others = (f"<br>Also {link(e)}, {e.release_range}: {e.title}. {e.notes}".strip() for e in twins)
    return f"{first.title}. {first.notes}".strip() + reports + "".join(others)


def symptoms(bug: Bug) -> str:
    growth = (f"{metric} x{ratio:g}" for metric, ratio in bug.first.growth.items())
    seen = dict.fromkeys([*(s for entry in bug.entries for s in entry.symptoms), *growth])
    return ", ".join(seen) + (" (unsteady)" if bug.first.is_unsteady else "")


def releases(bug: Bug) -> str:
    runs = groupby(RELEASES, lambda release: any(e.is_in_release(release) for e in bug.entries))
    spans = [list(map(str, run)) for has_it, run in runs if has_it]
    ranges = (" to ".join(dict.fromkeys((span[0], span[-1]))) for span in spans)
    return ", ".join(ranges) or bug.first.release_range


COLUMNS = {
    "id and pinned case": lambda bug: link(bug.first),
    "rating": lambda bug: bug.rating or "",
    "what goes wrong": what_goes_wrong,
    "symptom": symptoms,
    "releases": releases,
    "workaround": lambda bug: workaround(bug.first),
}


def table(bugs: Iterable[Bug], *without: str) -> str:
    """Return a table with the likeliest bugs first, and no empty column."""
    bugs = sorted(bugs, key=lambda bug: (RATINGS.index(bug.rating), not bug.is_silent))
    names = [name for name in COLUMNS if name not in without and any(map(COLUMNS[name], bugs))]
    rows = ([COLUMNS[name](bug).replace("|", "\\|") for name in names] for bug in bugs)
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])


def folded(summary: str, bugs: list[Bug], *without: str) -> str:
    heading = f"<details><summary>{len(bugs)} {summary}</summary>"
    return f"{heading}\n\n{table(bugs, *without)}\n\n</details>"


def per_release(bugs: list[Bug]) -> str:
    counts = Counter(
        minor
        for bug in bugs
        for minor in {r.minor for r in RELEASES if any(e.is_in_release(r) for e in bug.entries)}
    )
    minors = sorted(counts)
    rows = [
        ["release", *(f"1.{minor}" for minor in minors)],
        ["---"] * (len(minors) + 1),
        ["bugs", *(str(counts[minor]) for minor in minors)],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page() -> str:
    entries = shipped_entries()
    causes = [
        Bug([entry, *(twin for twin in entries if twin.same_as == entry.id)])
        for entry in entries
        if not entry.same_as
    ]
    bugs, costs, limits = (
        [c for c in causes if c.first.kind == k] for k in ("bug", "cost", "limit")
    )
    on_cpu = [bug for bug in bugs if bug.first.provider == CPU and not bug.first.system]
    still_open = [bug for bug in on_cpu if bug.open_entries]
    likely = [bug for bug in still_open if bug.rating == "likely"]
    silent = [bug for bug in likely if bug.is_silent]
    contrived = [bug for bug in still_open if bug.rating == "contrived"]
    others = [bug for bug in still_open if bug not in likely and bug not in contrived]
    sections = [
        "# Known bugs",
        "<!-- Generated from fixtures/known_bugs*.toml by tools/known_bugs_page.py. -->",
        f"The ledger has {len(on_cpu)} bugs of ONNX Runtime's CPU build, and {len(still_open)} of "
        f"them are still in {NEWEST}. A real model is likely to meet {len(likely)} of those. "
        "[`check`](own-models.md) names the ones that it meets in your model.",
        "## Likely and silent",
        f"These give wrong answers in {NEWEST}, often with no error. `disabled_optimizers` is "
        "an argument of `InferenceSession`.",
        table(silent, "rating", "symptom"),
        "## Likely, with an error or a damaged file",
        table((bug for bug in likely if bug not in silent), "rating"),
        HOW_TO_READ.strip(),
        f"## The other bugs in {NEWEST}",
        folded("that a real model could meet, the silent ones first", others),
        folded("contrived ones", contrived, "rating"),
        "## Fixed bugs",
        per_release(on_cpu),
        folded(f"that {NEWEST} no longer has", [bug for bug in on_cpu if not bug.open_entries]),
        "## On other providers",
        folded("bugs", [bug for bug in bugs if bug.first.provider != CPU]),
        "## On one operating system",
        table(bug for bug in bugs if bug.first.system and bug.first.provider == CPU),
        "## Costs",
        "These are what [the cost sweep](costs.md) found from 1.24 to 1.32. A growth is the "
        "largest ratio of any workload, on one processor. Each range comes from measuring the "
        "pinned case on releases from 1.24.4.",
        folded("slowdowns and growths", costs),
        "## Limits, which are not bugs",
        "ORT means to have these, so a case that meets one counts as `unsupported`.",
        folded("limits", limits),
        MISUSE,
    ]
    return "\n\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
