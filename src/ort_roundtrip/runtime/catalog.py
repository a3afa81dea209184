"""Ask a runtime which operators, schemas and kernels it has."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import onnx

from ort_roundtrip.generate.operators.typed import Operators
from ort_roundtrip.generate.schemas import Catalog, catalog_from, described
from ort_roundtrip.runtime.releases import newest_opset
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault

_SECONDS = 120
# A build may leave out the calls that list them.
_STATE = "from onnxruntime.capi import onnxruntime_pybind11_state as state"
_SCHEMAS = f"""\
{_STATE}
Any = object
{inspect.getsource(described)}
schemas = getattr(state, 'get_all_operator_schema', list)()
result = [described(each) for each in schemas if not each.deprecated]
"""
_KERNELS = f"""\
{_STATE}
result = [
    ((each.domain + '.' + each.op_name).lstrip('.'), *each.version_range, each.type_constraints)
    for each in getattr(state, 'get_all_opkernel_def', list)() if each.provider == provider
]
"""
_catalogs: dict[tuple[Path, str], Catalog] = {}
_operators: dict[tuple[Path, ...], Operators] = {}


def catalog_of(runtime: Runtime) -> Catalog:
    """Return the runtime's schemas, and the kernels of its provider."""
    provider = runtime.provider.name
    if (key := (runtime.interpreter.path, provider)) not in _catalogs:
        try:
            kernels = runtime.worker.call(_KERNELS, _SECONDS, provider=provider)
        except WorkerFault:
            # onnxruntime-openvino 1.24.1 dies of SIGSEGV when it is asked for its kernels.
            kernels = []
        _catalogs[key] = catalog_from(runtime.worker.call(_SCHEMAS, _SECONDS), kernels)
    return _catalogs[key]


def schema_words(runtime: Runtime) -> set[str]:
    """Return the domains, operators and attributes that ONNX and the runtime have schemas for."""
    words = {"", "ai.onnx"}
    for name, versions in catalog_of(runtime).schemas.items():
        words.update(name.rpartition(".")[::2], *(each.attributes for each in versions))
    for schema in onnx.defs.get_all_schemas_with_history():
        words.update([schema.domain, schema.name, *schema.attributes])
    return words


def kernels_of(runtime: Runtime) -> set[str]:
    return set(map(kernel_name, catalog_of(runtime).kernels))


def kernel_name(op: str) -> str:
    """Return the operator's name, after `nchwc.` or `nhwc.` for a kernel of that layout."""
    *domain, name = op.split(".")
    return f"{domain[-1]}.{name}" if domain[-1:] in (["nchwc"], ["nhwc"]) else name


def operators_in(runtimes: Sequence[Runtime]) -> Operators:
    """Return the operators of the runtime under test and of its baseline, if that is given too."""
    newest = min(newest_opset(each.version) for each in runtimes)
    operators = Operators(catalog_of(runtimes[-1]), catalog_of(runtimes[0]), newest)
    return _operators.setdefault(tuple(each.interpreter.path for each in runtimes), operators)
