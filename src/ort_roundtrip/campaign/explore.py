"""The open-ended search of `--ort-explore`."""

import random
import time
from collections import Counter
from collections.abc import Callable

from ort_roundtrip.campaign.campaign import Campaign
from ort_roundtrip.campaign.investigation import Lead
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.runtime.releases import missing_features
from ort_roundtrip.search.coverage import PairSeeker
from ort_roundtrip.search.draw import draw_case

# Even a case that is sure to meet a reported fault is run now and then.
_MOST_SKIPPED = 0.9
_SHARE_PER_FINDING, _LEAST_PER_FINDING = 1 / 40, 3


def explore(
    campaign: Campaign, seconds: float, stream: int, on_case: Callable[[float], None]
) -> list[Lead]:
    """Search until the time is up, and return a lead for each new cause.

    Searches with the same seed and different `stream`s draw different cases.
    """
    rng = random.Random(f"{campaign.settings.seed}/{stream}")
    investigator, report = campaign.investigator, campaign.report
    started, searched_before = time.monotonic(), report.search_seconds
    investigator.deadline = started + seconds
    investigator.most_shrink_seconds = max(seconds * _SHARE_PER_FINDING, _LEAST_PER_FINDING)
    excluded = missing_features(min(campaign.rig.runtime.version, campaign.rig.baseline.version))
    excluded |= campaign.rig.runtime.provider.limits
    # For each trigger: the cases that had it, and those of them that failed in its way.
    tried: Counter[frozenset[str]] = Counter()
    failed: Counter[frozenset[str]] = Counter()
    while time.monotonic() < investigator.deadline:
        case = draw_case(PairSeeker(rng, report.coverage, excluded))
        features = features_of(case)
        looming = [lead for lead in investigator.leads if lead.trigger <= features]
        risk = max(
            (failed[lead.trigger] / (tried[lead.trigger] + 3) for lead in looming), default=0
        )
        if rng.random() < min(risk, _MOST_SKIPPED):
            continue
        met = campaign.check(case).lead
        tried.update({lead.trigger for lead in looming})
        failed.update({lead.trigger for lead in looming if met and met.signature == lead.signature})
        report.search_seconds = searched_before + time.monotonic() - started
        on_case(time.monotonic() - started)
    generated = [lead for lead in investigator.leads if lead.row["origin"] == "generated"]
    return list({lead.row["cause"]: lead for lead in reversed(generated)}.values())[::-1]
