"""Check one model: its outputs after each step, then what each step costs."""

from dataclasses import replace
from pathlib import Path

from ort_roundtrip.engine.record import BASELINE, Record
from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.report.stages import keep_stages
from ort_roundtrip.runtime.config_keys import check_config_keys
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.values.steps import Externalize, Reload
from ort_roundtrip.workflows.conclusion import conclude
from ort_roundtrip.workflows.model_case import (
    leg_name,
    legs,
    model_case,
    quiet_copy,
    require_telling,
)
from ort_roundtrip.workflows.model_costs import Costing
from ort_roundtrip.workflows.narration import (
    Say,
    difference_lines,
    input_lines,
    stored_lines,
    tell,
)
from ort_roundtrip.workflows.plan import Plan
from ort_roundtrip.workflows.run import Run

WITHOUT_NOISE = "Again, with the random operators giving their mean, to compare the values too:"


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
    case = model_case(plan.model, run.triage, run.settings.seed, plan.options, plan.skipped)
    with run.triage.verdict(case, observe=lambda record: narrate(run, record, say)) as verdict:
        run.count_nodes(verdict.record)
        record, finding = verdict.record, verdict.outcome.finding
        if keep:
            say(keep_stages(record, run.settings.out))
        has_passed = conclude(run, verdict, say)
        stages = {name: done.read for name, done in legs(record).items() if has_passed}
        costing = Costing(run, record, plan, say, stages)
        # Whether to upgrade depends on the costs too, even where the outputs differ.
        has_run = legs(record) or (
            finding and finding.symptom == "wrong-value" and record.steps_begun
        )
        if has_run:
            has_passed &= costing.all(seconds)
    if has_passed and record.behaviour.unsteady:
        with quiet_copy(plan.model.path) as quiet:
            if quiet:
                say(WITHOUT_NOISE)
                model = replace(plan.model, path=quiet, stored_outputs=False)
                return _check_on_one_set(run, plan.again(model), say)
    return has_passed


def narrate(run: Run, record: Record, say: Say) -> None:
    name = leg_name(record.case, record.steps_begun)
    if not record.steps_begun:
        tell(say, *input_lines(record))
        require_telling(record)
        if record.last.name == BASELINE and (measured := list(difference_lines(record))):
            tell(say, "the optimizer on, against off:", *measured)
    elif isinstance(record.last.step, Reload):
        seconds = sum(done.seconds for done in record.steps[-2:] if done.step)
        lines = (*difference_lines(record), *stored_lines(record))
        tell(say, f"{name}: outputs match ({seconds:.1f} s)", *lines)
    elif isinstance(record.last.step, Externalize) and not record.stage.data_files:
        run.report.warn("the model has no tensor to externalize, so external data went untested")
