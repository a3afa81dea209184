"""Ask a runtime which operators, schemas and kernels it has."""

from typing import Any

import onnx

from ort_roundtrip.generate.schemas import Catalog, Kernel, Signature
from ort_roundtrip.runtime.runtime import Runtime

_SECONDS = 120
_STATE = "from onnxruntime.capi import onnxruntime_pybind11_state as state\n"
# A build may leave out the calls that list them.
_SCHEMAS = """\
def operands(listed):
    return [(each.name, each.typeStr, each.option.name == 'Optional') for each in listed]

result = {
    f'{schema.domain}.{schema.name}': (
        operands(schema.inputs),
        operands(schema.outputs),
        [(k, v.type.name, v._default_value.hex()) for k, v in schema.attributes.items()],
    )
    for schema in getattr(state, 'get_all_operator_schema', list)()
    if schema.domain == 'com.microsoft'
}
"""
_WORDS = """\
schemas = getattr(state, 'get_all_operator_schema', list)()
result = [word for each in schemas for word in (each.domain, each.name, *each.attributes)]
"""
_KERNELS = """\
kernels = getattr(state, 'get_all_opkernel_def', list)()
result = sorted({(each.domain, each.op_name) for each in kernels if each.provider == provider})
"""


def contrib_schemas(runtime: Runtime) -> dict[str, Any]:
    """Return each contrib operator's inputs, outputs and attributes, by its domain and name."""
    return dict(runtime.worker.call(_STATE + _SCHEMAS, _SECONDS))


def schema_words(runtime: Runtime) -> set[str]:
    """Return the domains, operators and attributes that ONNX and the runtime have schemas for."""
    words = set(runtime.worker.call(_STATE + _WORDS, _SECONDS))
    for schema in onnx.defs.get_all_schemas_with_history():
        words.update([schema.domain, schema.name, *schema.attributes])
    return words | {"ai.onnx"}


def kernels_of(runtime: Runtime) -> set[str]:
    listed = runtime.worker.call(_STATE + _KERNELS, _SECONDS, provider=runtime.provider.name)
    return {kernel_name(domain, operator) for domain, operator in listed}


def kernel_name(domain: str, operator: str) -> str:
    """Return the operator's name, after `nchwc.` or `nhwc.` for a kernel of that layout."""
    layout = domain.rpartition(".")[2]
    return f"{layout}.{operator}" if layout in ("nchwc", "nhwc") else operator


_CATALOG = """\
schemas = [
    (
        s.domain, s.name, s.since_version, [each.typeStr for each in s.inputs],
        s.min_input, s.max_input, s.min_output,
        {name: each.required for name, each in s.attributes.items()},
        {each.type_param_str: each.allowed_type_strs for each in s.type_constraints},
    )
    for s in state.get_all_operator_schema() if not s.deprecated
]
kernels = [
    (k.domain, k.op_name, *k.version_range, k.type_constraints)
    for k in state.get_all_opkernel_def() if k.provider == 'CPUExecutionProvider'
]
result = schemas, kernels
"""


def catalog_of(runtime: Runtime) -> Catalog:
    """Return the runtime's schemas, and the kernels of its CPU provider."""
    schemas, kernels = runtime.worker.call(_STATE + _CATALOG, _SECONDS)
    catalog = Catalog({}, {})
    for domain, name, *about in sorted(schemas, key=lambda each: each[:3]):
        catalog.signatures.setdefault(f"{domain}.{name}".lstrip("."), []).append(Signature(*about))
    for domain, name, *about in kernels:
        catalog.kernels.setdefault(f"{domain}.{name}".lstrip("."), []).append(Kernel(*about))
    return catalog
