"""Check one model: its outputs after each step, then what each step costs."""

from dataclasses import replace
from pathlib import Path

from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.runtime.config_keys import check_config_keys
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.text import Say
from ort_roundtrip.triage.run import Run
from ort_roundtrip.user_models.conclusion import conclude
from ort_roundtrip.user_models.costs import Costing
from ort_roundtrip.user_models.model_case import (
    WITHOUT_NOISE,
    first_that_runs,
    legs,
    model_cases,
    quiet_copy,
)
from ort_roundtrip.user_models.narration import narrate
from ort_roundtrip.user_models.plan import Plan
from ort_roundtrip.user_models.stages import keep_stages


def check_model(run: Run, plan: Plan, say: Say, seconds: float, keep: bool = False) -> bool:
    """Return whether it passed. `seconds` is how long to time each step for."""
    run.report.warn(*check_config_keys(run.runtimes.runtime, dict(plan.options.config)))
    # Each pass reads the model anew, and all must speak of one version.
    with Stamp(Path(plan.model.path)).held():
        first, *others = input_sets(plan.model, with_outputs=True)
        if not _check_on_one_set(run, replace(plan, model=first), say, seconds, keep):
            return False
        for other in others:
            say(f"Again, on the inputs in {named(other)}:")
            if not _check_on_one_set(run, plan.again(other), say):
                return False
    return True


def _check_on_one_set(
    run: Run, plan: Plan, say: Say, seconds: float = 0, keep: bool = False
) -> bool:
    cases = model_cases(plan, run.runtimes, run.settings.seed)
    with first_that_runs(cases, run.triage, lambda record: narrate(run, record, say)) as verdict:
        run.count_nodes(verdict.record)
        record = verdict.record
        if keep:
            say(keep_stages(record, run.settings.out))
        has_passed = conclude(run, verdict, say)
        stages = {name: done.read for name, done in legs(record).items() if has_passed}
        costing = Costing(run, record, plan, say, stages)
        # Whether to upgrade depends on the costs too, even where the outputs differ.
        if legs(record) or (
            verdict.failed and verdict.failed.failure.basis in ("untouched", "baseline")
        ):
            has_passed &= costing.all(seconds)
    if has_passed and record.behaviour.unsteady:
        with quiet_copy(plan.model.path) as quiet:
            if quiet:
                say(WITHOUT_NOISE)
                model = replace(plan.model, path=quiet, stored_outputs=False)
                return _check_on_one_set(run, plan.again(model), say)
    return has_passed
