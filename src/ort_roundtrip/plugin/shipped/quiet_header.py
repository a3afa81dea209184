"""Keep a green run to one screen. With -v, pytest says all that it usually does."""

from collections.abc import Generator

import pytest

from ort_roundtrip.plugin import activate


@pytest.hookimpl(wrapper=True)
def pytest_sessionstart(session: pytest.Session) -> Generator[None]:
    config = session.config
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not (reporter and reporter.verbosity == 0 and not reporter.no_header):
        return (yield)
    config.option.no_header, reporter.showfspath = True, False
    yield
    for line in activate(config).run.header():
        reporter.write_line(line)
    return None
