"""What a runtime says it has: contrib operators, and kernels."""

from typing import Any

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
_KERNELS = """\
kernels = getattr(state, 'get_all_opkernel_def', list)()
result = sorted({(each.domain, each.op_name) for each in kernels if each.provider == provider})
"""


def contrib_schemas(runtime: Runtime) -> dict[str, Any]:
    """The inputs, outputs and attributes of each, by its name with its domain."""
    return dict(runtime.worker.call(_STATE + _SCHEMAS, _SECONDS))


def kernels_of(runtime: Runtime) -> set[str]:
    listed = runtime.worker.call(_STATE + _KERNELS, _SECONDS, provider=runtime.provider.name)
    return {kernel_name(domain, operator) for domain, operator in listed}


def kernel_name(domain: str, operator: str) -> str:
    """The blocked and the channels-last layouts have kernels of their own under ONNX's names."""
    layout = domain.rpartition(".")[2]
    return f"{layout}.{operator}" if layout in ("nchwc", "nhwc") else operator
