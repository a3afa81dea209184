"""The real models that models/public.toml lists."""

import tomllib
from pathlib import Path

import pytest

pytestmark = [pytest.mark.network, pytest.mark.large]

MANIFEST = Path(__file__).parents[3] / "models" / "public.toml"
PUBLIC = {model["name"]: model for model in tomllib.loads(MANIFEST.read_text())["model"]}


def download(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(PUBLIC[name]["repository"], PUBLIC[name]["file"])


@pytest.mark.parametrize("name", PUBLIC)
def test_check_passes_with_no_hints(shell, name):
    ran = shell.command("check", download(name), "--timing-seconds=0")
    assert ran.code == 0, ran.output
    assert ("not deterministic" in ran.output) == (name == "piper")


@pytest.mark.parametrize("seed", [4, 8])
def test_quantized_minilm_passes_on_other_inputs(shell, seed):
    model = download("minilm-quantized")
    ran = shell.command("check", model, "--timing-seconds=0", f"--ort-seed={seed}")
    assert ran.code == 0, ran.output


def test_rewrite_fixes_every_shape_of_minilm(shell):
    sizes = ("--dim=batch_size=1", "--dim=sequence_length=128")
    ran = shell.command("rewrite", download("minilm"), "fixed.onnx", *sizes)
    assert ran.last_line == "all shapes are fixed"
    assert shell.command("check", "fixed.onnx", "--timing-seconds=0").code == 0


def test_bisect_names_the_release_that_changed_quantized_minilm(shell):
    flags = ("--dim=batch_size=1", "--dim=sequence_length=128", "--rtol=1e-4")
    model = download("minilm-quantized")
    ran = shell.command("bisect", model, *flags, "--good=1.24.4", "--bad=1.32.0")
    assert ran.last_line == "first bad release: 1.27.0"
    assert "SkipLayerNormalization 0 -> 13" in ran.output
    assert "starts at '/embeddings/LayerNorm/Add_1_output_0' (LayerNormalization)" in ran.output
