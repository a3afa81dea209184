"""A long search must not pile up the models of its failed cases."""

import gc
import weakref

from ort_roundtrip import Case, Externalize, Recipe, Reload
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.verdict import Triage


def test_failed_case_is_freed_without_the_garbage_collector(plant, off_by_one, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    with open_runtime(str(plant(off_by_one))) as runtime:
        triage = Triage(Runtimes(runtime, runtime))
        with triage.verdict(Case(Recipe(), (Externalize(), Reload()))) as failed:
            assert failed.outcome.status == "failed"
            source = weakref.ref(failed.record.source)
        del failed
    assert source() is None
