"""Script lines for a provider that comes as a library of its own, and for its driver."""

import shlex
from pathlib import Path

from ort_roundtrip.locations import cache_root

# A process can register a library only once.
_REGISTER = """\
if not hasattr(ort, 'has_plugin'):
{setup}    ort.register_execution_provider_library({name!r}, {library})
    ort.has_plugin = True"""
_ADD = """\
kind = provider_options.get('device_type', '')
devices = [d for d in ort.get_ep_devices() if d.ep_name == {name!r} and kind in d.device.type.name]
if not devices:
    present = [d.device.vendor + ' ' + d.device.type.name for d in ort.get_ep_devices()]
    raise RuntimeError(f'the plugin offers no {{kind or "such"}} device here; ORT sees {{present}}')
# A build may have a provider of that name built in.
devices.sort(key=lambda d: ('library_path' not in d.ep_metadata, d.device.type.name == 'CPU'))
options.add_provider_for_devices(devices[:1], provider_options)"""
_ALLOW_SOFTWARE = "os.environ.setdefault('ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER', '1')"
# With the loader already in the process, nothing needs LD_LIBRARY_PATH.
_USE_DRIVER = """\
if 'VK_DRIVER_FILES' not in os.environ and os.path.exists({manifest!r}):
    os.environ['VK_DRIVER_FILES'] = {manifest!r}
    __import__('ctypes').CDLL({loader!r})"""


def registering(name: str, module: str | None, library: str | None, uses_vulkan: bool) -> str:
    """Return lines that register the plugin at `library`, or else the one that `module` ships."""
    setup = [*(_vulkan_setup() if uses_vulkan else ()), *([] if library else [f"import {module}"])]
    return _REGISTER.format(
        setup="".join(f"    {line}\n" for lines in setup for line in lines.splitlines()),
        name=name,
        library=repr(library) if library else f"{module}.get_library_path()",
    )


def adding(name: str) -> str:
    """Return lines that list the plugin's `devices`, and add the first to `options`."""
    return _ADD.format(name=name)


def _driver_folder() -> Path:
    return cache_root() / "vulkan"


def _vulkan_setup() -> list[str]:
    folder = _driver_folder()
    loader = str(folder / "lib" / "libvulkan.so.1")
    manifests = sorted(folder.glob("share/vulkan/icd.d/lvp_icd*.json"))
    return [
        _ALLOW_SOFTWARE,
        *(_USE_DRIVER.format(manifest=str(m), loader=loader) for m in manifests),
    ]


def vulkan_remedy() -> str:
    return (
        "It needs a GPU with its driver or, on Linux, a software Vulkan driver. This installs one "
        "where the next run finds it, unless VK_DRIVER_FILES names another:\n"
        f"    micromamba create -y -p {shlex.quote(str(_driver_folder()))} "
        "-c conda-forge mesa-lavapipe libvulkan-loader"
    )
