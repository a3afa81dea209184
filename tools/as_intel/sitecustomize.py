"""With this folder on PYTHONPATH, ORT reports Intel's vendor id for the CPU.

OpenVINO's plugin offers a device only for that id, though its kernels run on any x86-64 CPU.
Nothing else changes, and only in this process.
"""

import ctypes
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_INTEL = 0x8086

_cpu = onnxruntime.get_ep_devices()[0].device
# pybind11 keeps the C++ object's address right after the Python object's header.
_address = ctypes.c_void_p.from_address(id(_cpu) + object.__basicsize__).value
# OrtHardwareDevice begins with its type, vendor id and device id.
_fields = (ctypes.c_uint32 * 3).from_address(_address)
if _fields[1] == _cpu.vendor_id:
    _fields[1] = _INTEL
