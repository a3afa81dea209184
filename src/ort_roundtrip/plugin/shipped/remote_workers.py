"""Run the suite on `--tx` workers that have their own folder, or their own machine.

xdist gives them the controller's command line, whose paths mean nothing there. Each runs the suite
that came with its own installation.
"""

import shlex
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

from ort_roundtrip.locations import suite_root
from ort_roundtrip.settings import OPTIONS, with_values_joined

_SURVEY = """
import os
from importlib import metadata

files = channel.receive()
try:
    from ort_roundtrip.locations import suite_root

    found = [next(filter(os.path.exists, spellings), None) for spellings in files]
    channel.send((metadata.version("ort-roundtrip"), str(suite_root()), found))
except ImportError:
    channel.send((None, None, None))
"""


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tx", None):
        config.pluginmanager.register(_Dispatcher(config))


class _Dispatcher:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._typed = config, config.invocation_params

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """xdist reads the command line for this worker between this hook and the next."""
        if gateway.spec.chdir or not gateway.spec.popen:
            words = tuple(self._words_for(gateway))
            self._config.invocation_params = replace(self._typed, args=words)

    def pytest_configure_node(self) -> None:
        self._config.invocation_params = self._typed

    def _words_for(self, gateway: Any) -> list[str]:
        words = with_values_joined(map(str, self._typed.args))
        words = [word for word in words if word not in self._config.option.file_or_dir]
        files = {word: path for word in words if (path := _file_named_by(word))}
        channel = gateway.remote_exec(_SURVEY)
        channel.send([(path, str(Path(path).absolute())) for path in files.values()])
        theirs, root, found = channel.receive()
        worker, ours = f"The worker {gateway.id}", version("ort-roundtrip")
        if theirs != ours:
            has = f"ort-roundtrip {theirs}" if theirs else "no ort-roundtrip"
            raise pytest.UsageError(f"{worker} has {has}. Install version {ours} there.")
        for (word, path), there in zip(files.items(), found, strict=True):
            if there is None:
                raise pytest.UsageError(f"{worker} has no {path}. Copy it to that path there.")
            words[words.index(word)] = word.removesuffix(path) + there
        # Among the options, because xdist refuses an argument that is also a path on this machine.
        options = [*self._config.getini("addopts"), *(f"{root}/{test}" for test in self._tests())]
        return [
            *words,
            *(f"--rootdir={root}", f"--confcutdir={root}", f"--config-file={root}/pyproject.toml"),
            f"--override-ini=addopts={shlex.join(options)}",
            "--benchmark-storage=.benchmarks",
        ]

    def _tests(self) -> list[str]:
        """Return the tests' paths from the suite's root. A wheel has only tests/external."""
        tests = []
        for argument in self._config.args:
            path, separator, name = argument.partition("::")
            within = (self._typed.dir / path).resolve()
            if not within.is_relative_to(suite_root()):
                raise pytest.UsageError(f"{path} is not in the suite, so a --tx worker lacks it.")
            within = within.relative_to(suite_root())
            is_whole = Path("tests/external").is_relative_to(within)
            tests.append("tests/external" if is_whole else within.as_posix() + separator + name)
        return tests


def _file_named_by(word: str) -> str | None:
    option, _, value = word.partition("=")
    is_input = option in OPTIONS and option != "--ort-out"
    is_a_path = option == "--ort-patterns" or (is_input and Path(value).expanduser().is_file())
    return value if is_a_path else None
