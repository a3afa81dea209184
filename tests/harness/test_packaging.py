"""The package works once installed, far from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.network

CHECKOUT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv")


def succeed(*words, cwd=None):
    done = subprocess.run(words, cwd=cwd, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources():
    """The files that git has or would add, so that uncommitted work is tested too."""
    listing = succeed("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    return [name for name in listing.split("\0") if (CHECKOUT / name).is_file()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """uv builds it from the sdist, which leaves out the caches that lie in a used checkout."""
    folder = tmp_path_factory.mktemp("dist")
    succeed(*UV, "build", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(sources, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name in sources:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, repository / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        succeed("git", *words, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Both installations use it in turn, so that the dependencies are compiled only once."""
    folder = tmp_path_factory.mktemp("installed")
    succeed(*UV, "venv", "--python", sys.executable, folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git_url"])
def installed_command(request, home):
    succeed(*UV, "pip", "uninstall", "--python", home, "ort-roundtrip")
    succeed(*UV, "pip", "install", "--python", home, request.getfixturevalue(request.param))
    return home / ("Scripts" if os.name == "nt" else "bin") / "ort-roundtrip"


@pytest.fixture(scope="module")
def minilm():
    # Here, so that collecting the suite needs none of the development packages.
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def test_wheel_holds_the_package_and_the_suite_and_no_more(wheel, sources):
    shipped = ("conftest.py", "pyproject.toml", "fixtures/", "models/", "tests/external/")
    expected = {name.removeprefix("src/") for name in sources if name.startswith("src/")}
    expected |= {f"ort_roundtrip/suite/{name}" for name in sources if name.startswith(shipped)}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "ort_roundtrip/py.typed" in expected


@pytest.mark.slow
def test_readmes_first_command_needs_no_development_package(installed_command, shell):
    words = (installed_command.with_name("pytest"), "-k", "external", "--collect-only")
    ran = shell.run(*words, "-p", "no:cacheprovider", cwd=CHECKOUT, reports=True)
    assert ran.code == 0, ran.output


@pytest.mark.parametrize(
    ("installed_command", "tests", "metrics"),
    [
        ("wheel", "passes_check", set()),
        ("git_url", "external_against_inline", {"load", "first-run", "run"}),
    ],
    indirect=["installed_command"],
    ids=["wheel", "git_url"],
)
@pytest.mark.slow
def test_real_model_passes_and_a_damaged_one_does_not(
    installed_command, tests, metrics, minilm, shell
):
    """Both installations hold the same files, so one runs `check` and one a timed route."""
    # The working folder's own project must stay out of the run.
    (shell.folder / "conftest.py").write_text("raise SystemExit('a stranger was imported')")
    (shell.folder / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    # With bytecode, only the first process in the new environment has to compile it.
    how = {"reports": True, "env": {"PYTHONDONTWRITEBYTECODE": ""}}
    run = (installed_command, "run", "-k", f"model.onnx and {tests}")

    ran = shell.run(*run, f"--ort-model={minilm}", **how)
    assert ran.code == 0, ran.output
    assert ran.report["cases"]["passed"] == sum(ran.report["cases"].values()) > 0
    assert {row["metric"] for row in ran.report["timings"]} == metrics

    with minilm.open("rb") as stream:
        (shell.folder / "model.onnx").write_bytes(stream.read(2**20))
    ran = shell.run(*run, "--ort-model", "model.onnx", **how)
    ran.assert_refused("model.onnx is not an ONNX model, or is damaged", code=1)


@pytest.mark.parametrize("installed_command", ["wheel"], indirect=True)
@pytest.mark.slow
def test_pattern_outside_the_checkout_is_mutated_and_the_fault_in_its_pass_is_found(
    installed_command, plant, shell
):
    folder = shutil.copytree(Path(__file__).with_name("new_fusion"), shell.folder / "ours")
    build = f"--ort={plant((folder / 'fusion.py').read_text())}"
    run = (installed_command, "run", build, "--ort-patterns=ours", "-k", "neg_of_sub")

    ran = shell.run(*run, "--ort-baseline=1.32.0", reports=True)
    assert ran.code == 1, ran.output
    assert "1 failed, 1 passed" in ran.last_line
    assert {(row["symptom"], *row["passes"]) for row in ran.new_findings} == {
        ("wrong-value", "NegSubFusion")
    }

    shutil.rmtree(folder)
    bundle = next((ran.out / "bundles").iterdir())
    replayed = shell.run(installed_command, "replay", bundle, build, reports=True)
    assert (replayed.code, replayed.new_findings[0]["symptom"]) == (1, "wrong-value")
    assert shell.run(installed_command, "replay", bundle, "--ort=1.32.0", reports=True).code == 0
