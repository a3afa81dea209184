"""A plugin provider is gated by its library's path, and never passes without its device.

WebGPU's plugin is the example. `tox -e webgpu` installs the driver that some of these need.
"""

import subprocess
import sys

import pytest

from ort_roundtrip.errors import InputError
from ort_roundtrip.locations import cache_root
from ort_roundtrip.runtime.environments import interpreter_for
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.runtime import open_runtime

PINS = "onnxruntime==1.32.0,onnxruntime-ep-webgpu==0.4.0"
WEBGPU = "WebGpuExecutionProvider"

needs_driver = pytest.mark.skipif(
    not (cache_root() / "vulkan").is_dir(), reason="needs the software Vulkan driver"
)


@pytest.fixture
def library(needs_uv, tmp_path):
    """Under a name that says nothing of it."""
    ask = "import onnxruntime_ep_webgpu as plugin; print(plugin.get_library_path())"
    path = subprocess.check_output([interpreter_for(PINS).path, "-c", ask], text=True).strip()
    (tmp_path / "libours.so").symlink_to(path)
    return tmp_path / "libours.so"


def test_options_follow_a_name_and_may_hold_commas():
    provider = provider_named('OpenVINO, device_type=GPU,load_config={"a":"b","c":"d=e"}')
    assert provider.name == "OpenVINOExecutionProvider"
    assert provider.options == {"device_type": "GPU", "load_config": '{"a":"b","c":"d=e"}'}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("build/missing.so,a=b", "no plugin library at build"),
        ("webgpu,preferredLayout", "Add options as ,KEY=VALUE"),
        ("cpu,a=b", "has no options"),
    ],
)
def test_a_bad_provider_is_refused_with_its_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        provider_named(spec)


def test_a_file_that_is_no_plugin_is_refused(tmp_path):
    (tmp_path / "notes.so").write_text("no library")
    with pytest.raises(InputError, match=r"cannot load .*notes\.so as a plugin"):
        open_runtime(None, str(tmp_path / "notes.so"))


@pytest.mark.network
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere WebGPU does not use Vulkan")
def test_without_a_driver_the_run_stops_with_the_remedy(library, monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    for spec in ("webgpu", str(library)):
        with pytest.raises(InputError, match=f"(?s){WEBGPU}, but cannot run.*micromamba create"):
            open_runtime(PINS, spec)


@needs_driver
@pytest.mark.network
@pytest.mark.planted
def test_a_library_is_gated_with_its_options_and_its_finding_replays(shell, library):
    """The fault needs that layout, so it shows that the option arrived."""
    test = """
from ort_roundtrip import Block, Recipe

def test_batch_norm(roundtrip):
    block = Block("normalization", options=(("op", "batch"),))
    roundtrip(Recipe((block,))).assert_matches_baseline()
"""
    (shell.folder / "test_ours.py").write_text(test)
    plain = shell.pytest("--ort=1.32.0", "--ort-ledger=off", f"--ort-provider={library}")
    assert (plain.code, plain.report["runtime"]["provider"]) == (0, WEBGPU), plain.output
    assert plain.report["nodes_run"][WEBGPU] > 0
    spec = f"--ort-provider={library},preferredLayout=NCHW"
    ran = shell.pytest("--ort=1.32.0", "--ort-ledger=off", spec)
    (finding,) = ran.new_findings
    assert finding["script_fails"]
    replayed = shell.command("replay", ran.out / finding["bundle"], *finding["replay_options"])
    assert replayed.last_line.startswith("reproduced"), replayed.output
