"""Reduce a failure on a user's model to a small bundle, and list what of theirs is still in it."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.runtime.catalog import schema_words
from ort_roundtrip.runtime.providers import Provider
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.text import LOCAL_FOLDER, Say, counted, size_text
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.findings import origin_of
from ort_roundtrip.triage.known import at_same_fault
from ort_roundtrip.triage.reduce.anonymize import with_generated_values, with_plain_options
from ort_roundtrip.triage.reduce.names import with_plain_names
from ort_roundtrip.triage.reduce.nodes import fewest_nodes
from ort_roundtrip.triage.reduce.reproducer import Reproducer, SameFault, case_up_to, on_one_set
from ort_roundtrip.triage.reduce.sizes import smallest_sizes
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.steps import Substitute

# For making the model small, and as long again for anonymizing it.
REDUCE_SECONDS = 600
_EXPERIMENT_SECONDS = 60
_ALWAYS_LEFT = "operators with their axes and modes, types, shapes and tolerances"


def reduce(run: Run, bundle: Bundle, say: Say, seconds: float) -> bool:
    """Report the reduced finding. Return whether it shows in a fresh worker."""
    sought, case, source = bundle.finding, bundle.case, bundle.source
    if sought.symptom in ("slower", "larger") or any(isinstance(s, Substitute) for s in case.steps):
        raise InputError("Only a fault in one model can be reduced: not a cost, nor a `compare`.")

    def same_fault(case: Case) -> SameFault:
        return SameFault(case, run.runtimes, sought, time.monotonic() + seconds)

    with run_case(case, run.runtimes, source) as record:
        if (failed := at_same_fault(record, sought)) is None:
            raise InputError(
                f"{run.runtimes.runtime} does not show this bundle's fault. It was seen on "
                f"{bundle.runtime.version}: give that with --ort, and any --ort-baseline."
            )
        if failed.failure.basis == "stored":
            raise InputError("Stored outputs say nothing of a model's parts, so it cannot be cut.")
        small, left = None, []
        if isinstance(case.model, Mutant):
            left.append("the mutant's graph with its names and values, if the pattern is yours")
        # A generated model has been shrunk already.
        if not source.oracle.is_generated:
            case = case_up_to(failed)
            if small := _smallest(failed, same_fault(on_one_set(case)), say):
                case = on_one_set(case)
                source = small.source_for(case)
            else:
                # With no path it is run from a copy, so that ORT's messages cannot name the folder.
                source = replace(source, path=None, stored={})
                left.append("the whole model, with all its names and metadata, and its inputs")
    fails = same_fault(case)
    case, options = with_plain_options(case, partial(fails.shows_in, source=source))
    if small:
        fails, public = replace(fails, case=case), schema_words(run.runtimes.runtime)
        small, names = with_plain_names(small, public, fails)
        small, values = with_generated_values(small, public, fails)
        source, left = small.source_for(case), [*names, *values]
        say(f"made smaller and plain: {_size_of(small)}")
    left += [*options, *_of_the_provider(run.runtimes.runtime.provider)]
    return _report(run, case, source, say, list(_what_is_left(left, fails.is_overdue)))


def _smallest(failed: Record, fails: SameFault, say: Say) -> Reproducer | None:
    if (cut := fewest_nodes(failed, fails)) is None:
        say(f"not cut: {'the time ran out' if fails.is_overdue else 'no part of it fails alone'}")
        return None
    say(f"cut{', until the time ran out' if fails.is_overdue else ''}: {_size_of(cut)}")
    return smallest_sizes(cut, fails)


def _size_of(reproducer: Reproducer) -> str:
    nodes = counted(sum(len(body.node) for body in bodies(reproducer.model)), "node")
    size = reproducer.model.ByteSize() + sum(array.nbytes for array in reproducer.feed.values())
    return f"{nodes}, {size_text(size)} with the inputs"


def _of_the_provider(provider: Provider) -> Iterator[str]:
    """Describe what the script needs of `--ort-provider` in order to open a session."""
    yield from (f"the provider option {k}={v}" for k, v in provider.given_options.items())
    script = provider.registering_script() if provider.is_plugin else ""
    yield from (f"the path {each}" for each in sorted(set(re.findall(LOCAL_FOLDER, script))))


def _what_is_left(left: list[str], is_overdue: bool) -> Iterator[str]:
    if not left:
        yield f"None of your weights, inputs or names is left: only {_ALWAYS_LEFT}."
        return
    why = "the time ran out (see --seconds)" if is_overdue else "the fault needs it"
    yield f"Left of yours, besides {_ALWAYS_LEFT}, since {why}:"
    yield from (f"    {each}" for each in left)


def _report(run: Run, case: Case, source: Source, say: Say, what_is_left: list[str]) -> bool:
    run.triage.stop_workers()
    with run.triage.verdict(case, source) as verdict:
        run.report.cases[verdict.outcome.status] += 1
        failed, finding = verdict.failed, verdict.outcome.finding
        if not failed or not finding:
            say("The reduced model does not fail in a fresh worker, so there is no bundle.")
            return False
        if not finding.known:
            finding = diagnosed(failed, finding, _EXPERIMENT_SECONDS)
        # A local build names its own source files, and a Python tool names its environment.
        finding = replace(finding, message=re.sub(LOCAL_FOLDER, "<folder>/", finding.message))
        filed = run.findings.file(finding, origin_of(case), "reduced", failed, clues=what_is_left)
        say("\n" + filed.story)
    return True
