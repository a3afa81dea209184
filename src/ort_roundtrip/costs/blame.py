"""Where a cost comes from, by ORT's own account: its log, its optimized graph and its profile."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ort_roundtrip.costs.bench import Bench, Laid
from ort_roundtrip.costs.gauge import SAVING, Gauge, Loadable
from ort_roundtrip.graphs.patterns import FORMER_NAMES
from ort_roundtrip.runtime.passes import RULES, fired, holds_rules
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.walk import bodies

_PROFILING = ("options.enable_profiling = True", "options.profile_file_prefix = 'profile'")
_PROFILE = """\
session = opener()
action = bare_runner(session, feed, run)
for _ in range(runs):
    action()
with open(session.end_profiling(), encoding='utf-8', errors='replace') as stream:
    events = r'"dur" *: *(\\d+).*"name" *: *"(.*)_kernel_time".*"op_name" *: *"(\\w+)"'
    result = re.findall(events, stream.read())
session = action = None
os.remove(stream.name)
"""
_PROFILED_RUNS = 5
# Their time includes that of the nodes inside them.
_HOLDERS = ("If", "Loop", "Scan")


@dataclass(frozen=True)
class Plan:
    """What a runtime's optimizer made of a model."""

    passes: frozenset[str]
    kernels: Counter[str]


_UNKNOWN = Plan(frozenset(), Counter())


@dataclass(frozen=True)
class Plans:
    baseline: Plan
    candidate: Plan

    @property
    def lost_passes(self) -> list[str]:
        return _missing(self.baseline.passes, self.candidate.passes)

    @property
    def new_passes(self) -> list[str]:
        return _missing(self.candidate.passes, self.baseline.passes)

    @property
    def new_kernels(self) -> Counter[str]:
        return self.candidate.kernels - self.baseline.kernels

    @property
    def lost_kernels(self) -> Counter[str]:
        return self.baseline.kernels - self.candidate.kernels


def _missing(these: frozenset[str], others: frozenset[str]) -> list[str]:
    """A pass that has only been renamed is not."""
    theirs = {FORMER_NAMES.get(name, name) for name in others}
    return sorted(name for name in these if FORMER_NAMES.get(name, name) not in theirs)


def plans_of(bench: Bench, laid: Laid) -> Plans:
    plans = list(map(_plan, bench.gauges(laid.workload), laid.sides))
    if any(plan is _UNKNOWN for plan in plans):
        # One side does not save this model, so nothing can be said of what differs.
        return Plans(_UNKNOWN, _UNKNOWN)
    # The log names only the pass that holds a rule. A pattern says which rules it is there for.
    rules = frozenset(RULES).intersection(laid.workload.topics)
    for at, plan in enumerate(plans):
        if rules and (holders := set(filter(holds_rules, plan.passes))):
            plans[at] = replace(plan, passes=plan.passes - holders | rules)
    return Plans(*plans)


def _plan(gauge: Gauge, model: Loadable) -> Plan:
    logging = "options.log_severity_level = 1"
    with suppress(WorkerFault), scratch_folder("plan") as folder:
        path = folder / "model.onnx"
        gauge.call(replace(model, feed={}), "opener()", logging, *SAVING, saved=str(path))
        saved = read_model(path)
        # Those that the file still holds have been inlined.
        del saved.functions[:]
        kernels = Counter(node.op_type for body in bodies(saved) for node in body.node)
        return Plan(frozenset(fired(gauge.log())), kernels)
    return _UNKNOWN


def slowest_kernel(bench: Bench, laid: Laid) -> tuple[str, float, float] | None:
    """The one whose share of a run has grown most, with its seconds on each side."""
    old, new = map(dict, map(_profile, bench.gauges(laid.workload), laid.sides))
    inner = [kernel for kernel in new if kernel not in _HOLDERS] or list(new)
    kernel = max(inner, key=lambda each: new[each] - old.get(each, 0), default=None)
    return (kernel, old.get(kernel, 0), new[kernel]) if kernel else None


def _profile(gauge: Gauge, model: Loadable) -> Iterator[tuple[str, float]]:
    """Each node counts with its quickest time, since the profile's clock runs while it waits."""
    times: dict[str, dict[str, list[int]]] = {}
    with suppress(WorkerFault):
        for micros, node, kernel in gauge.call(model, _PROFILE, *_PROFILING, runs=_PROFILED_RUNS):
            times.setdefault(kernel, {}).setdefault(node, []).append(int(micros))
    for kernel, nodes in times.items():
        yield kernel, sum(min(each) * len(each) for each in nodes.values()) / _PROFILED_RUNS / 1e6
