"""A long search must not pile up the models of its failed cases."""

import gc
import weakref

from ort_roundtrip import Case, Externalize, Recipe, Reload
from ort_roundtrip.engine.run import attempt
from ort_roundtrip.engine.trip import Runtimes
from ort_roundtrip.runtime.runtime import open_runtime


def test_failed_trip_is_freed_without_the_garbage_collector(plant, off_by_one, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    with open_runtime(str(plant(off_by_one))) as runtime:
        with attempt(
            Case(Recipe(), (Externalize(), Reload())), Runtimes(runtime, runtime)
        ) as failed:
            assert failed.outcome.status == "failed"
            trip = weakref.ref(failed.trip)
        del failed
    assert trip() is None
