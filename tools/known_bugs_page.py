"""Write docs/known-bugs.md from the ledger: `python tools/known_bugs_page.py`."""

from collections import Counter

from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.releases import RELEASES, range_text
from ort_roundtrip.triage.ledger import Entry, shipped_entries

PAGE = suite_root() / "docs" / "known-bugs.md"
CPU = "CPUExecutionProvider"
MISUSE = """\
## Misuse that the suite avoids

These fail on every release, so no case does them.

- Making a shape input, such as a Reshape's shape, external. ORT cannot load that model.
- Saving an external model to another folder with no data-file name. The saved model keeps the
  source's references, so the suite copies the data files along.
- Saving under the source's own data-file name, in its folder. ORT empties that file first.
"""


def table(entries: list[Entry]) -> list[str]:
    rows = [
        "| id and pinned case | what goes wrong | symptom | cure | releases | upstream |",
        "|---" * 6 + "|",
    ]
    for entry in entries:
        number = entry.upstream.rpartition("/")[2]
        cells = [
            f"[{entry.id}](../fixtures/cases/{entry.id}.json)",
            f"{entry.title}. {entry.notes}".strip().replace("|", "\\|"),
            ", ".join(entry.symptoms) + (" (unsteady)" if entry.is_unsteady else ""),
            ", ".join(f"`{cure}`" for cure in entry.cure),
            entry.release_range,
            f"[{number}]({entry.upstream})" if entry.upstream else "",
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def costs() -> list[str]:
    rows = [
        "## Costs",
        "",
        "What [the cost sweep](costs.md) found from 1.24 to 1.32. A growth is the "
        "largest ratio of any workload, on one processor. Each range comes from measuring the "
        "pinned case on releases from 1.24.4.",
        "",
        "| id and pinned case | what grew | growth | releases | upstream |",
        "|---" * 5 + "|",
    ]
    for entry in (each for each in shipped_entries() if each.kind == "cost"):
        cells = [
            f"[{entry.id}](../fixtures/cases/costs/{entry.id}.json)",
            f"{entry.title}. {entry.notes}".strip(),
            ", ".join(f"{metric} x{ratio:g}" for metric, ratio in entry.growth.items()),
            range_text(entry.releases),
            f"[{entry.upstream.rpartition('/')[2]}]({entry.upstream})" if entry.upstream else "",
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def page() -> str:
    entries, newest = shipped_entries(), RELEASES[-1]
    bugs = [entry for entry in entries if entry.kind == "bug"]
    on_cpu = [bug for bug in bugs if bug.provider == CPU and not bug.system]
    still_open = [bug for bug in on_cpu if bug.covers(newest, CPU)]
    per_minor = Counter(
        minor for bug in on_cpu for minor in {r.minor for r in RELEASES if bug.covers(r, CPU)}
    )
    minors = sorted(per_minor)
    sections = {
        f"Open in {newest}": still_open,
        "Fixed": [bug for bug in on_cpu if bug not in still_open],
        "On one operating system": [bug for bug in bugs if bug.system],
        "On other providers": [bug for bug in bugs if bug.provider != CPU],
        "Limits, which are not bugs": [entry for entry in entries if entry.is_limit],
    }
    lines = [
        "# Known bugs",
        "",
        "<!-- Generated from fixtures/known_bugs*.toml by tools/known_bugs_page.py. -->",
        "",
        f"The ledger has {len(on_cpu)} faults of ONNX Runtime's CPU build, {len(still_open)} of "
        f"them still in {newest}. Each range comes from running the pinned case on all "
        f"{len(RELEASES)} releases from {RELEASES[0]}. Entries are told apart by their facts, "
        "cure and range, not by reading ORT's source, so two may share a root cause. An empty "
        "upstream cell means that we know of no report.",
        "",
        "A case that meets a bug counts as `known`, and one that meets a limit as `unsupported`. "
        "`--ort-ledger=off` turns the bugs back into failures. An unsteady bug is a memory "
        "error, which does not show on every run. [Formats](formats.md) has an entry's keys.",
        "",
        "| release | " + " | ".join(f"1.{minor}" for minor in minors) + " |",
        "|---" * (len(minors) + 1) + "|",
        "| bugs | " + " | ".join(str(per_minor[minor]) for minor in minors) + " |",
    ]
    for title, listed in sections.items():
        if listed:
            lines += ["", f"## {title}", "", *table(listed)]
    return "\n".join([*lines, "", *costs(), "", MISUSE])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
