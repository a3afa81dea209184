"""`ort-roundtrip perf MODEL`: onnxruntime_perf_test's flags and figures, and then a check."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ort_roundtrip.campaign.campaign import Campaign, open_campaign
from ort_roundtrip.campaign.delivery import deliver, require_safe
from ort_roundtrip.campaign.investigation import finding_row
from ort_roundtrip.cli import perf_flags
from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.output.figures import (
    FIGURES_FORMAT,
    comparison_text,
    figures_json,
    figures_text,
)
from ort_roundtrip.output.wording import finding_text, nearby
from ort_roundtrip.roundtrip.figures import Figures, files_of, take_figures
from ort_roundtrip.roundtrip.runner import attempt
from ort_roundtrip.roundtrip.trip import Stage, Trip
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.settings import add_options
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import is_external, prepacked_spans
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import write_document
from ort_roundtrip.values.outcome import Finding


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx or .onnxtxt file")
    perf_flags.add_flags(parser)
    add = parser.add_argument_group("not in onnxruntime_perf_test").add_argument
    add("--rtol", type=float)
    add("--inputs")
    add_options(add, ("--ort", "--ort-provider", "--ort-ledger", "--ort-timeout", "--ort-out"))


def main(arguments: Namespace) -> int:
    model, save = read_model(Path(arguments.model)), perf_flags.save_of(arguments)
    case, provider = perf_flags.case_of(arguments, model), perf_flags.provider_of(arguments)
    if save:
        require_safe(Stage(Path(arguments.model).absolute()), arguments.u, save)
    settings = replace(settings_of(arguments), provider=provider, seed=case.seed)
    notes = list(perf_flags.idle_flags(arguments, model, provider_named(provider).is_cpu))
    with open_campaign(settings) as campaign:
        say(*campaign.header(), *(f"warning: {note}" for note in notes))
        finding = _verify_and_time(campaign, case, arguments)
        if finding:
            _report_failure(campaign, case, finding, arguments)
        campaign.report.warn(*notes)
        campaign.report.write(settings.out)
    say(f"report: {nearby(settings.out / 'report.json')}")
    return 1 if finding or campaign.report.findings else 0


def _verify_and_time(campaign: Campaign, case: Case, arguments: Namespace) -> Finding | None:
    (campaign.settings.out / "perf.json").unlink(missing_ok=True)
    with attempt(case, campaign.rig) as attempted:
        outcome, trip = attempted.outcome, attempted.trip
        if outcome.unsupported:
            raise InputError(f"{campaign.rig.runtime} cannot do this: {outcome.unsupported}.")
        campaign.count(case, outcome, "model")
        say(*(f"warning: {warning}" for warning in outcome.warnings))
        if outcome.finding:
            return outcome.finding
        # They still hold the model, which may be most of the machine's memory.
        campaign.rig.stop_workers()
        try:
            _time(campaign, trip, arguments)
        except WorkerFault as fault:
            finding = Finding("timing", fault.symptom, str(fault))
            campaign.report.add_finding(finding_row(finding, "model", "timing"))
            say(f"{fault.symptom} while timing: {fault}")
            return None
        if arguments.u:
            say("", *_describe_saved(trip, arguments))
            written = deliver(trip.stage, arguments.u, spare=files_of(trip.source))
            say(f"saved: {', '.join(map(str, written))}")
    return None


def _time(campaign: Campaign, trip: Trip, arguments: Namespace) -> None:
    def figures_of(stage: Stage) -> Figures:
        (feed,), loop = trip.feeds.values(), perf_flags.loop_of(arguments)
        timeout = trip.rig.timeout_for(trip.subject)
        return take_figures(trip.rig.runtime, stage, trip.case.options, feed, loop, timeout)

    figures = {"before": figures_of(trip.source)}
    say("", *figures_text(figures["before"]))
    if arguments.u:
        figures["after"] = figures_of(trip.stage)
        say("", *comparison_text(**figures))
    content = {when: figures_json(each) for when, each in figures.items()}
    write_document(campaign.settings.out / "perf.json", FIGURES_FORMAT, content)


def _describe_saved(trip: Trip, arguments: Namespace) -> list[str]:
    if not trip.stage.is_onnx:
        return ["verified: the saved model reloads and gives the source's outputs"]
    tensors = [held.tensor for held in held_tensors(trip.stage.model)]
    external = sum(map(is_external, tensors))
    prepacked = sum(bool(prepacked_spans(tensor)) for tensor in tensors)
    lines = [f"{len(tensors)} tensors: {external} in a data file, {prepacked} with pre-packs"]
    if arguments.opt_data and not external:
        lines.append("warning: --opt_data has no effect here: no weight reaches the minimum size")
    elif arguments.opt_data and arguments.opt_save_prepacks and not prepacked:
        lines.append("warning: --opt_save_prepacks has no effect here: ORT pre-packed none of them")
    return [*lines, "verified: the saved model is sound, reloads and gives the source's outputs"]


def _report_failure(campaign: Campaign, case: Case, finding: Finding, arguments: Namespace) -> None:
    if finding.known:
        say("", finding_text(case, finding), "", f"This is the known bug {finding.known}.")
    else:
        say("", campaign.investigator.investigate(case, finding, "model").text)
    if arguments.u:
        say(f"Nothing was written to {arguments.u}.")
