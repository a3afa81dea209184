"""Give a mutant's failure the benefit of every doubt, before it can become a finding."""

from dataclasses import replace
from functools import partial

import numpy as np

from ort_roundtrip.engine.nudging import leeway_of
from ort_roundtrip.engine.record import CONTROL, Failure, Record
from ort_roundtrip.engine.recorder import ask
from ort_roundtrip.values.models import Mutant

INVALID = "a mutant does not run with the optimizer off"


def reconsidered(record: Record, failure: Failure) -> Record:
    """As unsupported if the mutant is to blame, or else with the leeway that rounding needs."""
    mutant = record.case.model
    assert isinstance(mutant, Mutant)
    if record.last.name == CONTROL or not _is_as_declared(record):
        return replace(record, unsupported=INVALID)
    if record.behaviour.leeway is not None:
        return record
    asking = partial(ask, record, on=record.runtimes.baseline)
    config = dict(record.case.options.config)
    leeway = leeway_of(mutant, record.case.seed, config, record.feeds.values(), asking)
    if reason := leeway.undefined or (failure.symptom == "wrong-value" and leeway.inexact):
        return replace(record, unsupported=f"a mutant {reason}")
    names = (value.name for value in record.source.model.graph.output)
    allowed = dict(zip(names, leeway.allowed, strict=False))
    return replace(record, behaviour=replace(record.behaviour, leeway=allowed))


def _is_as_declared(record: Record) -> bool:
    """After a contrib operator, the rank that an output declares is only our guess."""
    declared = {v.name: len(v.type.tensor_type.shape.dim) for v in record.source.model.graph.output}
    runs = record.steps[0].outputs
    return all(np.ndim(got[name]) == rank for _, got in runs for name, rank in declared.items())
