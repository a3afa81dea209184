"""Which workloads a sweep between two runtimes has."""

from collections.abc import Collection, Iterable
from itertools import chain

from ort_roundtrip.costs.workloads import graphs, kernels
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.runtime.catalog import catalog_of
from ort_roundtrip.runtime.releases import newest_opset


def shared_operators(runtimes: Runtimes) -> kernels.Operators:
    old, new = runtimes.baseline, runtimes.runtime
    opset = newest_opset(min(old.version, new.version))
    return kernels.Operators(catalog_of(old), catalog_of(new), opset)


def runtime_workloads(operators: kernels.Operators) -> Iterable[Workload]:
    return chain(
        kernels.kernel_workloads(operators),
        kernels.thread_workloads(operators),
        kernels.fold_workloads(operators),
        graphs.fusion_workloads(operators.newest_opset),
        graphs.weight_workloads(),
        graphs.scale_workloads(),
    )


def in_focus(workloads: Iterable[Workload], words: Collection[str]) -> list[Workload]:
    """`words` are those of --ort-focus, in lower case."""

    def is_chosen(workload: Workload) -> bool:
        has_shapes = any("shapes" in each for each in workload.setting)
        own = (*workload.operators, *workload.topics, *["shapes"] * has_shapes)
        return any(word.lower() in words for word in own)

    return list(filter(is_chosen, workloads) if words else workloads)
