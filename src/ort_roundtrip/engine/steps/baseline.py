"""The runs of the untouched model, which give the expected outputs."""

from dataclasses import replace

from ort_roundtrip.engine.own_model import blame_model, runs_to_study, study
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.reference import reference_outputs
from ort_roundtrip.engine.sessions import closing_session, session_script
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.runtime.providers import PROVIDERS
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile, Mutant

_NO_KERNEL = "Could not find an implementation for"


def run_untouched(recorder: Recorder, level: str) -> None:
    """The control has the optimizer off, and the baseline has the case's level."""
    record = recorder.record
    is_control = not record.steps
    options = control_options(record.case) if is_control else record.case.options
    on = recorder.runtime
    if is_control and record.is_held_to_cpu:
        on = replace(on, provider=PROVIDERS["cpu"])
    opening = session_script(record, record.untouched, options=options, on=on)
    is_studied = not record.source.is_generated and level == record.case.options.level
    with closing_session(recorder):
        try:
            recorder.run_feeds(opening, runs_to_study(record) if is_studied else [*record.feeds])
        except WorkerFault as fault:
            if is_control:
                if reason := missing_kernel(str(fault)):
                    raise Unsupported(reason) from None
                try:
                    blame_model(recorder, fault)
                except InputError as refusal:
                    # Triage raises it, unless the failure is a known bug.
                    recorder.answers["refusal"] = refusal.with_traceback(None)
            raise
        if is_studied:
            recorder.record = replace(record, behaviour=study(recorder))
    if is_control and record.source.is_generated:
        recorder.answers["reference"] = reference_outputs(record, next(iter(record.feeds.values())))


def control_options(case: Case) -> Options:
    if isinstance(case.model, Mutant):
        # The memory planner, and the kernels that options choose, are under test too.
        return replace(case.options, level="off", config=(), memory_reuse=False)
    if isinstance(case.model, ModelFile) and case.options.level != "off":
        return replace(case.options, level="off", memory_reuse=False)
    return replace(case.options, level="off")


def missing_kernel(message: str) -> str | None:
    operator = message.partition(_NO_KERNEL)[2].split()
    return f"no kernel for {operator[0]}" if operator else None
