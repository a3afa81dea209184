"""A pytest run that is stopped, killed, or left without room for its report."""

from collections.abc import Generator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import pytest

from ort_roundtrip.errors import InputError, ModelChanged, is_out_of_room, usage_message
from ort_roundtrip.out_folder import require_replaceable, withdraw_report
from ort_roundtrip.settings import XDIST_KEY
from ort_roundtrip.text import is_utf8, plain


def withdraw_last_run(config: pytest.Config, out: Path) -> None:
    # A worker does it only for a controller that will not hear of round trips until the end.
    if config.option.collectonly or XDIST_KEY in getattr(config, "workerinput", ()):
        return
    withdraw_report(out)
    if (junit := config.getoption("xmlpath", None)) and Path(junit).expanduser().is_file():
        with suppress(OSError):
            Path(junit).expanduser().unlink()
    try:
        require_replaceable(out / "coverage.json")
    except InputError as error:
        raise pytest.UsageError(plain(str(error))) from None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    given = config.invocation_params
    for word in filterfalse(is_utf8, map(str, (given.dir, *given.args))):
        raise pytest.UsageError(
            f"{plain(word)} is not UTF-8, and pytest-xdist can pass its workers no other text. "
            "Leave out -n, or rename the folder."
        )


@pytest.hookimpl(tryfirst=True)
def pytest_keyboard_interrupt(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """pytest takes the repr of each frame's arguments, which for a large model lasts minutes."""
    excinfo.traceback = excinfo.traceback[:1]
    excinfo.value.__cause__ = excinfo.value.__context__ = None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    try:
        return (yield)
    except ModelChanged as error:
        _leave(error)
        raise
    except OSError as error:
        if is_out_of_room(error) and "roundtrip" in getattr(item, "fixturenames", ()):
            _leave(error)
        raise


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish() -> Generator[None]:
    try:
        return (yield)
    except (OSError, InputError) as error:
        _leave(error)
        raise


def _leave(error: Exception) -> None:
    if message := usage_message(error):
        pytest.exit(plain(message), pytest.ExitCode.USAGE_ERROR)
