"""The runs of the untouched model, which give the expected outputs."""

from dataclasses import replace

from ort_roundtrip.engine.own_model import blame_model, runs_to_study, study
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.reference import reference_outputs
from ort_roundtrip.engine.sessions import closing_session, session_script
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.worker import WorkerFault

_NO_KERNEL = "Could not find an implementation for"


def run_untouched(recorder: Recorder, level: str) -> None:
    """The control has the optimizer off, and the baseline has the case's level."""
    record = recorder.record
    options = replace(record.case.options, level=level)
    opening = session_script(record, record.untouched, options=options, on=recorder.runtime)
    is_studied = not record.source.is_generated and level == record.case.options.level
    with closing_session(recorder):
        try:
            recorder.run_feeds(opening, runs_to_study(record) if is_studied else [*record.feeds])
        except WorkerFault as fault:
            if level == "off":
                if reason := missing_kernel(str(fault)):
                    raise Unsupported(reason) from None
                blame_model(recorder, fault)
            raise
        if is_studied:
            recorder.record = replace(record, behaviour=study(recorder))
    if level == "off" and record.source.is_generated:
        recorder.answers["reference"] = reference_outputs(record, next(iter(record.feeds.values())))


def missing_kernel(message: str) -> str | None:
    operator = message.partition(_NO_KERNEL)[2].split()
    return f"no kernel for {operator[0]}" if operator else None
