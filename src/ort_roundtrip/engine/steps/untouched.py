"""The runs of the untouched model, which give the expected outputs."""

from dataclasses import replace

from ort_roundtrip.engine.behaviour import runs_to_study, study
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.sessions import closing_session, session_script
from ort_roundtrip.runtime.providers import PROVIDERS
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.case import Options


def run_untouched(recorder: Recorder, options: Options) -> None:
    record, on = recorder.record, recorder.runtime
    is_control = not record.steps
    if is_control and record.is_held_to_cpu:
        on = replace(on, provider=PROVIDERS["cpu"])
    opening = session_script(record, record.untouched, options=options, on=on)
    is_studied = not record.oracle.is_generated and not (is_control and record.has_optimized_run)
    with closing_session(recorder):
        try:
            recorder.run_feeds(opening, runs_to_study(record) if is_studied else [*record.feeds])
        except WorkerFault as fault:
            if fault.symptom == "error" and not record.oracle.is_generated:
                recorder.has_loaded = recorder.ask("result = 'session' in globals()")
            raise
        if is_studied:
            recorder.record = replace(record, behaviour=study(recorder))
