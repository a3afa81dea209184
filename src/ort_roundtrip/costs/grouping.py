"""Sort suspects by their cause, so that each cause is followed up once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

from ort_roundtrip.costs.bench import MISHAPS, Bench, Laid
from ort_roundtrip.costs.blame import Plans, plans_of, slowest_kernel
from ort_roundtrip.costs.gauge import TIMES
from ort_roundtrip.costs.screen import Reading, Screening

# The blame for what most operators show alike.
ANY = "any"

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
    def names(self) -> frozenset[str]:
        """With the others that a cause of it may go by."""
        return self.suspect.workload.operators | {self.blame, *self.blame.split("+")}

    @property
    def facts(self) -> frozenset[str]:
        workload = self.suspect.workload
        return frozenset([*workload.setting, *(f"type={name}" for name in workload.types)])

    def explains(self, other: "Blamed") -> bool:
        """The other has all that this one needs to show the growth."""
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
    """What shows for most of the operators in one setting is none of theirs."""
    alike, measured = defaultdict(list), screening.operators_in()
    for each in screening.suspects:
        alike[each.workload.family, each.workload.setting, each.kind].append(each)
    for key, suspects in alike.items():
        operators = {each.workload.operators for each in suspects}
        if len(operators) >= max(_FEWEST_IN_A_CROWD, measured[key] / 2):
            usual = median(each.ratio for each in suspects)
            yield from (each for each in suspects if each.ratio < usual * _STANDS_OUT)


def blame_of(bench: Bench, suspect: Reading) -> str:
    """Empty for the nodes that a new rewrite adds, which is judged by its time alone."""
    workload, metric = suspect.workload, suspect.metric
    names = sorted(workload.operators)
    if metric in ("run", "nodes") or not workload.subjects:
        with suppress(*MISHAPS), bench.laid(replace(workload, metrics=TIMES)) as laid:
            plans = plans_of(bench, laid)
            if metric == "run":
                names = _slower_part(bench, laid, plans) or names
            elif metric == "nodes" and plans.new_passes and not plans.lost_passes:
                names = []
            elif metric == "nodes" and not workload.subjects:
                names = plans.lost_passes or sorted(plans.new_kernels) or names
            elif not workload.subjects:
                names = plans.new_passes or sorted(plans.candidate.passes) or names
    return "+".join(names)


def _slower_part(bench: Bench, laid: Laid, plans: Plans) -> list[str]:
    """Empty if that is the workload's own operator: ORT runs it alone, or in another way now."""
    is_one = len(laid.workload.subjects) == 1
    if is_one and (plans.new_kernels or plans.lost_kernels or len(plans.candidate.kernels) < 2):
        return []
    return plans.lost_passes or list((slowest_kernel(bench, laid) or ())[:1])


def grouped(suspects: Iterable[Blamed]) -> list[list[Blamed]]:
    """Each group begins with the one that stands for it: the plainest, and of those the worst."""
    groups: list[list[Blamed]] = []
    for each in sorted(suspects, key=_plainness):
        alike = (group for group in groups if group[0].suspect.kind == each.suspect.kind)
        group = next((group for group in alike if any(one.explains(each) for one in group)), None)
        if group is None:
            groups.append(group := [])
        group.append(each)
    return [_led_by_a_usual_type(group) for group in groups]


def _led_by_a_usual_type(group: list[Blamed]) -> list[Blamed]:
    """If that shows it about as well, since the type then does not matter."""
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
