"""Run mutants of the patterns, and tell the sweep what each reached."""

from collections.abc import Iterator
from random import Random

from ort_roundtrip.graphs.patterns import patterns
from ort_roundtrip.graphs.schemas import contrib_schema
from ort_roundtrip.runtime.catalog import contrib_schemas
from ort_roundtrip.runtime.releases import newest_opset
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.draw_mutant import draw_mutant_case
from ort_roundtrip.search.reach import features_of_reach
from ort_roundtrip.search.sweep import Sweep, Variant
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.investigation import Lead
from ort_roundtrip.workflows.run import Run

_LARGEST_BATCH = 25
# The sweep mutates only a few mutants again, so it needs the passes of only some.
_SHARE_HEARD = 0.3
_MUTANTS_PER_PATTERN, _MOST_IN_FOCUS, _WITHOUT_FOCUS = 400, 3000, 750


class Mutants:
    """Of the patterns that the run's focus chooses."""

    def __init__(self, run: Run, rng: Random, guide: Guide) -> None:
        self._run, self._rng, self._guide = run, rng, guide
        runtimes = run.runtimes
        described = contrib_schemas(runtimes.runtime)
        self._sweep = Sweep(
            rng,
            [patterns()[name] for name in run.focus.patterns],
            min(newest_opset(each.version) for each in (runtimes.runtime, runtimes.baseline)),
            {name: contrib_schema(*parts) for name, parts in described.items()},
        )

    @property
    def batch_size(self) -> int:
        """0 if each of the patterns needs a newer opset than the runtime takes."""
        return min(len(self._sweep), _LARGEST_BATCH)

    def try_a_batch(self) -> Iterator[tuple[Case, Finding]]:
        """Give those that fail."""
        variants = [self._sweep.draw() for _ in range(self.batch_size)]
        cases = list(map(self._case_of, variants))
        is_a_root = any(not (each.mutations or each.has_run) for each in variants)
        listens = is_a_root or self._rng.random() < _SHARE_HEARD
        attempts = self._run.attempt_mutants(cases, listens)
        for variant, case, (outcome, passes, is_news) in zip(
            variants, cases, attempts, strict=True
        ):
            self._sweep.learn(variant, passes if outcome.status == "passed" else None, is_news)
            if outcome.finding and outcome.finding.fails:
                yield case, outcome.finding

    def _case_of(self, variant: Variant) -> Case:
        # So that the draws favour the storage and the options that these passes have not met.
        expected = features_of_reach(self._sweep.passes_of(variant))
        return draw_mutant_case(self._guide.begin(self._rng, expected), variant, self._run.focus)


def check_mutants(run: Run, seed: int) -> list[Lead]:
    """For the gate, which takes many more of them under a focus. One lead for each new cause."""
    count = min(_MUTANTS_PER_PATTERN * len(run.focus.patterns), _MOST_IN_FOCUS)
    count = count if run.focus.words else _WITHOUT_FOCUS
    mutants = Mutants(run, Random(seed), Guide(excluded=run.lacking))
    leads: dict[str, Lead] = {}
    for _ in range(0, count, mutants.batch_size or count):
        for case, finding in mutants.try_a_batch():
            lead = run.investigator.investigate(case, finding, "generated")
            leads.setdefault(lead.row["cause"], lead)
    return list(leads.values())
