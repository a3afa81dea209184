"""`ort-roundtrip perf MODEL`: onnxruntime_perf_test's flags and figures, and then a check."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ort_roundtrip.cli import perf_flags
from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_model_options
from ort_roundtrip.cli.perf_results import append_results, require_free
from ort_roundtrip.cli.perf_spelling import respelled
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.measure.figures import take_figures
from ort_roundtrip.out_folder import require_replaceable
from ort_roundtrip.report.figures import (
    FIGURES_FORMAT,
    comparison_text,
    figures_json,
    figures_text,
)
from ort_roundtrip.report.terminal import page_line
from ort_roundtrip.report.wording import finding_text
from ort_roundtrip.runtime.config_keys import check_config_keys
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.settings import add_options
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.references import Stamp, require_harmless
from ort_roundtrip.storage.tensors import is_external, prepacked_spans
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.text import listed
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.triage.verdict import Verdict, as_failing
from ort_roundtrip.user_models.delivery import deliver, require_safe
from ort_roundtrip.user_models.model_case import require_telling
from ort_roundtrip.user_models.stages import add_keep_option, keep_stages
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import write_document
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import TIMING, Finding
from ort_roundtrip.values.steps import OrtSave


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX model; it is only read")
    parser.add_argument(
        "results", nargs="?", type=Path, metavar="RESULT_FILE", help="add each run's time to it"
    )
    perf_flags.add_flags(parser)
    add_model_options(parser)
    add_keep_option(parser)
    shared = ("--ort", "--ort-provider", "--ort-ledger", "--ort-timeout", "--ort-out")
    add_options(parser.add_argument, shared)


def parse_arguments(parser: ArgumentParser, words: list[str], namespace: Namespace) -> Namespace:
    return parser.parse_intermixed_args(respelled(words), namespace)


def main(arguments: Namespace) -> int:
    with Stamp(arguments.model).held() as stamp:
        return _perf(arguments, stamp)


def _perf(arguments: Namespace, stamp: Stamp) -> int:
    model, save = read_model(arguments.model), perf_flags.save_of(arguments)
    case, provider = perf_flags.case_of(arguments, model), perf_flags.provider_of(arguments)
    _require_safe_places(arguments, case, save)
    settings = replace(settings_of(arguments), provider=provider, seed=case.seed)
    idle = list(perf_flags.idle_flags(arguments, model, provider_named(provider).is_cpu))
    del model
    with open_run(settings) as run:
        say(*run.header())
        _warn(run, [*idle, *check_config_keys(run.runtimes.runtime, dict(case.options.config))])
        assert isinstance(case.model, ModelFile)
        first, *others = input_sets(case.model)
        require_replaceable(settings.out / "perf.json")
        has_passed = all(_verify(run, case, other) for other in others)
        has_passed = has_passed and _verify_and_time(run, replace(case, model=first), arguments)
        stamp.release()
        run.publish()
    if arguments.u and not has_passed:
        say(f"Nothing was written to {arguments.u}.")
    say(page_line(settings.out))
    return 0 if has_passed else 1


def _require_safe_places(arguments: Namespace, case: Case, save: OrtSave | None) -> None:
    source = Stage(arguments.model.absolute())
    taken = source.files
    if save:
        require_safe(source, arguments.u, save)
        taken += [arguments.u, *([arguments.u.parent / save.data_file] if save.data_file else [])]
    require_harmless([*case.options.config, *case.options.provider_options], taken)
    if arguments.results:
        require_free(arguments.results, taken)


def _warn(run: Run, warnings: Iterable[str]) -> None:
    for warning in warnings:
        run.report.warn(warning)
        say(f"warning: {warning}")


def _verify(run: Run, case: Case, given: ModelFile) -> bool:
    """Return whether the case passes on a further set of inputs, which is not timed."""
    with run.triage.verdict(replace(case, model=given)) as verdict:
        if has_passed := _conclude(run, verdict):
            say(f"verified on the inputs in {named(given)}")
        return has_passed


def _conclude(run: Run, verdict: Verdict) -> bool:
    outcome, case = verdict.outcome, verdict.record.case
    if outcome.unsupported:
        raise InputError(f"{run.runtimes.runtime} cannot do this: {outcome.unsupported}.")
    # Some known bugs only waste space, and leave a model that gives the right answers.
    if outcome.finding and not verdict.record.is_complete:
        outcome = replace(outcome, finding=as_failing(outcome.finding))
    _warn(run, outcome.warnings)
    run.count(case, outcome, "model")
    if group := run.follow_up(case, outcome, "model"):
        say("", group.filed.story)
    elif outcome.finding:
        say("", f"known bug {outcome.finding.known}: {finding_text(case, outcome.finding)}")
    return group is None


def _verify_and_time(run: Run, case: Case, arguments: Namespace) -> bool:
    with run.triage.verdict(case) as verdict:
        record = verdict.record
        if arguments.keep_stages and not verdict.outcome.unsupported:
            say(keep_stages(record, run.settings.out))
        if not _conclude(run, verdict):
            return False
        if saved := record.stage if arguments.u else None:
            require_telling(record)
        if not _time(run, record, saved, arguments):
            return False
        if saved:
            say("")
            _describe(run, record, saved, arguments)
            written = deliver(saved, arguments.u, spare=record.untouched.files)
            say(f"saved: {', '.join(map(str, written))}")
    return True


def _time(run: Run, record: Record, saved: Stage | None, arguments: Namespace) -> bool:
    loop = perf_flags.loop_of(arguments)

    # A worker may still hold the model, which may be most of the machine's memory.
    run.runtimes.stop_workers()
    try:
        figures = {"before": take_figures(record.subject(record.untouched), loop)}
        say("", *figures_text(figures["before"]))
        if saved:
            figures["after"] = take_figures(record.subject(saved), loop)
            say("", *comparison_text(**figures))
    except WorkerFault as fault:
        run.findings.file(Finding(TIMING, fault.symptom, str(fault)), "model", TIMING)
        say(f"{fault.symptom} while timing: {fault}")
        return False
    content = {when: figures_json(each) for when, each in figures.items()}
    write_document(run.settings.out / "perf.json", FIGURES_FORMAT, content)
    if arguments.results:
        append_results(arguments.results, arguments.model, figures["before"], arguments.s)
    return True


def _describe(run: Run, record: Record, saved: Stage, arguments: Namespace) -> None:
    if saved.is_onnx:
        tensors = [held.tensor for held in held_tensors(saved.model)]
        external = sum(map(is_external, tensors))
        prepacked = sum(bool(prepacked_spans(tensor)) for tensor in tensors)
        say(f"{len(tensors)} tensors: {external} in a data file, {prepacked} with pre-packs")
        _warn(run, perf_flags.idle_in_saved(arguments, saved.model, external, prepacked))
    but = (
        f", apart from the random values of {listed(record.behaviour.unsteady)}"
        if record.behaviour.unsteady
        else ""
    )
    say(f"verified: the saved model reloads and gives the source's outputs{but}")
