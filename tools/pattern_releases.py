"""Record in each pattern the releases that rewrite it: `python tools/pattern_releases.py [NAME...]`

It runs the patterns on every release, and edits their "releases" and "shapes". Read the diff: a
range that newly ends is a rewrite that ORT has lost.
"""

import re
import sys
from itertools import groupby

from ort_roundtrip.checks.outputs import unfired
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.generate.as_written import pattern_case, suits_static_shapes
from ort_roundtrip.generate.patterns import patterns
from ort_roundtrip.generate.sketch import sketch_of
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.values.messages import headline

SHAPES = ("static", "declared")


def rewritten(names: list[str]) -> dict[tuple[str, str], list[bool]]:
    """Return, for each pattern and kind of shapes, whether each release fires all that it names."""
    found: dict[tuple[str, str], list[bool]] = {(n, s): [] for n in names for s in SHAPES}
    for release in RELEASES:
        with open_runtime(str(release)) as runtime:
            for (name, shapes), fires in found.items():
                pattern = patterns()[name]
                with run_case(
                    pattern_case(pattern, release, shapes), Runtimes(runtime, runtime)
                ) as record:
                    idle = unfired((*pattern.passes, *pattern.rules), record.passes)
                    fires.append(len(record.steps) > 1 and not idle)
                    for failed in record.at_failures():
                        print(release, name, headline(failed.failure.message)[:150])
    return found


def specifier(fires: list[bool]) -> str:
    """Return the last unbroken range of releases, which leaves out any before a gap."""
    runs = [list(each) for is_on, each in groupby(enumerate(fires), lambda p: p[1]) if is_on]
    first, last = runs[-1][0][0], runs[-1][-1][0]
    ends = [f">={RELEASES[first]}"] * (first > 0)
    return ",".join(ends + [f"<{each}" for each in RELEASES[last + 1 :][:1]])


def with_keys(text: str, keys: dict[str, str]) -> str:
    text = re.sub(rf'"({"|".join(keys)})": "[^"]*",\s*', "", text)
    return re.sub(
        r"metadata_props: \[(\s*)",
        lambda at: at[0] + "".join(f'"{k}": "{v}",{at[1] or " "}' for k, v in keys.items() if v),
        text,
    )


def main() -> None:
    names = sys.argv[1:] or list(patterns())
    found = rewritten(names)
    for name in names:
        usual = SHAPES[not suits_static_shapes(sketch_of(patterns()[name]))]
        best = max((usual, *SHAPES), key=lambda shapes: found[name, shapes][::-1])
        if not any(found[name, best]):
            print(f"no release rewrites {name} on this processor")
            continue
        keys = {"releases": specifier(found[name, best]), "shapes": best * (best != usual)}
        path = suite_root() / "models" / "patterns" / f"{name}.onnxtxt"
        path.write_text(with_keys(path.read_text(encoding="utf-8"), keys), encoding="utf-8")


if __name__ == "__main__":
    main()
