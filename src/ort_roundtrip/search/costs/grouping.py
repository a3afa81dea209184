"""Sort suspects by their cause, so that each cause is followed up once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from ort_roundtrip.checks.costs import UNMEASURABLE
from ort_roundtrip.measure.profile import Rewrites, kernel_times, rewrites_of
from ort_roundtrip.runtime.passes import RULES
from ort_roundtrip.search.costs.bench import Bench, PreparedWorkload
from ort_roundtrip.search.costs.screen import Reading, Screening
from ort_roundtrip.triage.ledger import ANY
from ort_roundtrip.values.outcome import Cost

_FEWEST_IN_A_CROWD = 5
# A suspect that is this much worse than those it seems to belong with has a cause of its own.
_STANDS_OUT = 3
USUAL_TYPES = frozenset({"float"})


@dataclass(frozen=True)
class Blamed:
    suspect: Reading
    # An operator or a pass, several joined by "+", or ANY.
    blame: str

    @property
    def names(self) -> tuple[str, ...]:
        """The blame, and the other names that a cause of this cost may go by."""
        others = {*self.suspect.workload.operators, *self.blame.split("+")} - {self.blame}
        return self.blame, *sorted(others)

    @property
    def cost(self) -> Cost:
        suspect = self.suspect
        return Cost(suspect.workload.against, suspect.metric, self.names, least_ratio=suspect.ratio)

    def explains(self, other: "Blamed") -> bool:
        """Return whether the other suspect has all that this one needs to show the growth."""
        mine, theirs = self.suspect, other.suspect
        if self.blame not in {*other.names, ANY}:
            return False
        settings = set(mine.workload.setting), set(theirs.workload.setting)
        if self.blame == other.blame and settings[0] == settings[1]:
            return True
        has_types = mine.workload.types - USUAL_TYPES <= theirs.workload.types
        is_alike = theirs.ratio < mine.ratio * _STANDS_OUT or self.blame == other.blame != ANY
        is_kin = self.blame != ANY or other.blame == ANY or _are_kin(mine, theirs)
        return settings[0] <= settings[1] and has_types and is_alike and is_kin


def _are_kin(one: Reading, other: Reading) -> bool:
    return one.workload.family == other.workload.family


def blame_all(bench: Bench, screening: Screening) -> Iterator[Blamed]:
    crowd = set(_crowds(screening))
    for suspect in screening.suspects:
        if blame := ANY if suspect in crowd else blame_of(bench, suspect):
            yield Blamed(suspect, blame)


def _crowds(screening: Screening) -> Iterator[Reading]:
    """Yield the suspects of settings in which most operators grew, where none is to blame."""
    alike, measured = defaultdict(list), screening.operators_in()
    for each in screening.suspects:
        alike[each.workload.family, each.workload.setting, each.kind].append(each)
    for key, suspects in alike.items():
        operators = {each.workload.operators for each in suspects}
        if len(operators) >= max(_FEWEST_IN_A_CROWD, measured[key] / 2):
            usual = median(each.ratio for each in suspects)
            yield from (each for each in suspects if each.ratio < usual * _STANDS_OUT)


def blame_of(bench: Bench, suspect: Reading) -> str:
    """Name what is at fault. Nodes that a new rewrite adds are judged by time alone, and get ""."""
    workload, metric = suspect.workload, suspect.metric
    names = sorted(workload.operators)
    if metric in ("run", "nodes") or not workload.subjects:
        with suppress(*UNMEASURABLE), bench.prepared(workload) as prepared:
            made = rewrites_in(prepared)
            if metric == "run":
                names = _slower_part(bench, prepared, made) or names
            elif metric == "nodes" and made.new_passes and not made.lost_passes:
                names = []
            elif metric == "nodes" and not workload.subjects:
                names = made.lost_passes or sorted(made.new_kernels) or names
            elif not workload.subjects:
                names = made.new_passes or sorted(made.passes) or names
    return "+".join(names)


def rewrites_in(prepared: PreparedWorkload) -> Rewrites:
    """A pattern says which rules it is there for."""
    return rewrites_of(prepared.contest, frozenset(RULES).intersection(prepared.workload.topics))


def _slower_part(bench: Bench, prepared: PreparedWorkload, made: Rewrites) -> list[str]:
    """Return nothing if ORT runs the workload's own operator alone, or in another way now."""
    is_one = len(prepared.workload.subjects) == 1
    if is_one and (made.new_kernels or made.lost_kernels or len(made.kernels) < 2):
        return []
    meters = bench.meters(prepared.workload)
    return made.lost_passes or [t.operator for t in kernel_times(prepared.contest, meters)[:1]]


def grouped(suspects: Iterable[Blamed]) -> list[list[Blamed]]:
    """Group suspects by cause. Each group begins with its plainest, then worst, member."""
    groups: list[list[Blamed]] = []
    for each in sorted(suspects, key=_plainness):
        alike = (group for group in groups if group[0].suspect.kind == each.suspect.kind)
        group = next((group for group in alike if any(one.explains(each) for one in group)), None)
        if group is None:
            groups.append(group := [])
        group.append(each)
    return [_led_by_a_usual_type(group) for group in groups]


def _led_by_a_usual_type(group: list[Blamed]) -> list[Blamed]:
    """Put a member of a usual type first if it grew about as much, as the type is then no cause."""
    worst = group[0]
    for each in group:
        is_as_plain = _plainness(each)[:2] == _plainness(worst)[:2]
        is_as_bad = each.suspect.ratio * _STANDS_OUT > worst.suspect.ratio
        if is_as_plain and is_as_bad and each.suspect.workload.types <= USUAL_TYPES:
            return [each, *(other for other in group if other is not each)]
    return group


def _plainness(blamed: Blamed) -> tuple[float, ...]:
    workload = blamed.suspect.workload
    # A crowd keeps the order of the tables, whose first line is the plainest.
    gravity = 0 if blamed.blame == ANY else blamed.suspect.ratio
    is_a_graph = len(workload.operators) > 1 or workload.family not in ("kernel", "fold")
    is_by_the_way = blamed.blame not in workload.operators
    return len(workload.setting), is_a_graph + 2 * is_by_the_way, -gravity
