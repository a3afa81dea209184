"""What `check` and `compare` say of a model's inputs and outputs as they go."""

from collections.abc import Iterator

import numpy as np

from ort_roundtrip.checks.compare import Tolerance, cosine, distance, gaps, ordinary, top1_agreement
from ort_roundtrip.checks.tolerance import tolerance_for
from ort_roundtrip.engine.record import Expectation, Record
from ort_roundtrip.text import Say, listed
from ort_roundtrip.triage.run import Run
from ort_roundtrip.user_models.model_case import leg_name, require_telling
from ort_roundtrip.values.arrays import Array, arrays, unequal_axes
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
        tell(say, *input_lines(record))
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
        for feed in record.feeds.values()
    )
    yield from (f"inputs: {text or 'none'}" for text in dict.fromkeys(shapes))
    if unsteady := record.behaviour.unsteady:
        yield f"not deterministic, so compared by type and shape alone: {listed(unsteady)}"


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
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for sizes, outputs in record.last.outputs:
        got = dict(arrays(outputs))
        for name, want in arrays(expectation.outputs.get(sizes, {})):
            if name in got and name not in record.behaviour.unsteady:
                pairs.setdefault(name, []).append((want, got[name]))
    apart = {name: max(distance(*pair) for pair in each) for name, each in pairs.items()}
    texts = {name: _measured(pairs[name], apart[name]) for name in pairs}
    names = sorted(apart, key=lambda name: (-apart[name], texts[name] == "identical"))
    tolerance = tolerance_for(record, expectation.basis)
    for name in names[:_MOST_OUTPUTS_SHOWN]:
        yield f"    {name}: {texts[name]} (allowed: {_allowed(tolerance(name, pairs[name][0][0]))})"
    if rest := names[_MOST_OUTPUTS_SHOWN:]:
        yield f"    {len(rest)} more are no further apart"


def _measured(pairs: list[tuple[Array, Array]], apart: float) -> str:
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
    return f"{text}, top-1 {min(top1_agreement(*pair) for pair in pairs):.1%}"


def _allowed(tolerance: Tolerance) -> str:
    forms = ("{:g}", "{:g} absolute", "cosine {:g}", "top-1 {:.1%}")
    given = [form.format(value) for form, value in zip(forms, tolerance, strict=True) if value]
    return ", ".join(given) or "0"
