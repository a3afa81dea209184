"""What `check` and `compare` say of a model's inputs and outputs as they go."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ort_roundtrip.checks.compare import Tolerance, cosine, distance, gaps, ordinary
from ort_roundtrip.checks.pooling import Pairs, distinct_feeds, pooled, top1_of
from ort_roundtrip.checks.regions.sides import OBSTACLES, original
from ort_roundtrip.checks.tolerance import given_tolerance, tolerance_for
from ort_roundtrip.engine.record import Expectation, Record
from ort_roundtrip.inputs.trees import splits_of, taken_both_ways
from ort_roundtrip.text import Say, counted, listed
from ort_roundtrip.triage.run import Run
from ort_roundtrip.user_models.model_case import leg_name, require_telling
from ort_roundtrip.values.arrays import arrays, unequal_axes
from ort_roundtrip.values.outcome import OPTIMIZED
from ort_roundtrip.values.steps import Externalize, Reload

_MOST_OUTPUTS_SHOWN = 8
_HEADINGS = {"stored": "against the stored outputs:", "baseline": "against the baseline runtime:"}


def tell(say: Say, *lines: str) -> None:
    if lines:
        say("\n".join(lines))


def narrate(run: Run, record: Record, say: Say) -> None:
    """Say how the record's last step went, once it has ended well."""
    name = leg_name(record.case, record.steps_begun)
    if not record.steps_begun:
        tell(say, *input_lines(record), *_splits_reached(record))
        require_telling(record)
        if record.last.name == OPTIMIZED and (measured := list(difference_lines(record))):
            tell(say, "the optimizer on, against off:", *measured)
    elif isinstance(record.last.step, Reload):
        seconds = sum(done.seconds for done in record.steps[-2:] if done.step)
        tell(say, f"{name}: outputs match ({seconds:.1f} s)", *difference_lines(record))
    elif isinstance(record.last.step, Externalize) and not record.stage.data_files:
        run.report.warn("the model has no tensor to externalize, so external data went untested")


def input_lines(record: Record) -> Iterator[str]:
    shapes = (
        listed(f"{name} {list(array.shape)}" for name, array in arrays(feed))
        for feed in distinct_feeds(record).values()
    )
    for text, count in Counter(shapes).items():
        yield f"inputs: {text or 'none'}" + f" ({count} sets)" * (count > 1)
    if unsteady := record.behaviour.unsteady:
        yield f"not deterministic, so compared by type and shape alone: {listed(unsteady)}"


def _splits_reached(record: Record) -> Iterator[str]:
    """Say how much of the model's tree ensembles the inputs test."""
    ensembles = [(n.input[0], s) for n in record.source.model.graph.node if (s := splits_of(n))]
    if not ensembles:
        return
    graph, names = original(record, record.untouched, record.runtime), {n for n, _ in ensembles}
    with suppress(*OBSTACLES):
        runs = [graph.compute_in_turns(names, graph.by_input(f)) for f in record.feeds.values()]
        taken = sum(taken_both_ways(s, np.vstack([run[n] for run in runs])) for n, s in ensembles)
        total = sum(len(splits) for _, splits in ensembles)
        share = f"{taken:,} of {counted(total, 'split')} ({taken / total:.0%})"
        yield f"the inputs reach both sides of {share} in the trees"


def difference_lines(record: Record) -> Iterator[str]:
    """Say how far the last step's outputs are from all that they were held to."""
    for expectation in (each for each in record.last.held_to if each.basis != "first-run"):
        if heading := _HEADINGS.get(expectation.basis):
            yield f"    {heading}"
        yield from _gap_lines(record, expectation)
    found = max(record.last.localized.values(), key=lambda each: len(each.saturated), default=None)
    if found and not record.last.failures and (found.is_amplified or found.remark):
        yield "    That is more than allowed, but it is rounding which later layers amplify."
        yield from (f"    {sentence}" for sentence in found.sentences())


def _gap_lines(record: Record, expectation: Expectation) -> Iterator[str]:
    pairs = pooled(record, expectation)
    apart = {name: max(distance(*pair) for pair in each) for name, each in pairs.items()}
    texts = {name: _measured(pairs[name], apart[name]) for name in pairs}
    names = sorted(apart, key=lambda name: (-apart[name], texts[name] == "identical"))
    tolerance = tolerance_for(record, expectation.basis)
    for name in names[:_MOST_OUTPUTS_SHOWN]:
        allowed = given_tolerance(record, name) or tolerance(name, pairs[name][0][0])
        yield f"    {name}: {texts[name]} (allowed: {_allowed(allowed)})"
    if rest := names[_MOST_OUTPUTS_SHOWN:]:
        yield f"    {len(rest)} more are no further apart"


def _measured(pairs: Pairs, apart: float) -> str:
    if any(want.ndim != have.ndim or unequal_axes(want, have) for want, have in pairs):
        return "another shape"
    if not apart:
        differing = sum(int(np.count_nonzero(gaps(*pair))) for pair in pairs)
        return f"{differing} values differ" if differing else "identical"
    absolute = max(gaps(*pair)[ordinary(pair[0])].max(initial=0) for pair in pairs)
    text = f"{apart:.2g} apart ({absolute:.2g} absolute)"
    if pairs[0][0].shape[-1:] in ((), (1,)):
        return text
    text += f", cosine {min(cosine(*pair) for pair in pairs):.6f}"
    agreement, rows = top1_of(pairs)
    return f"{text}, top-1 {agreement:.1%} of {counted(rows, 'row')}"


def _allowed(tolerance: Tolerance) -> str:
    forms = ("{:g}", "{:g} absolute", "cosine {:g}", "top-1 {:.1%}")
    given = [form.format(value) for form, value in zip(forms, tolerance, strict=True) if value]
    return ", ".join(given) or "0"
