"""Keep ort-report/tox/report.html a page of the runs that this call of tox has made."""

import threading
from pathlib import Path

from tox.execute.request import StdinSource
from tox.plugin import impl
from tox.tox_env.api import ToxEnv

_REPORTS = Path("ort-report", "tox")
_ran: list[Path] = []
# `tox -p` runs its environments in threads.
_merging = threading.Lock()


def _report_of(tox_env: ToxEnv) -> Path:
    return tox_env.core["tox_root"] / _REPORTS / tox_env.name / "report.json"


@impl
def tox_before_run_commands(tox_env: ToxEnv) -> None:
    # Or a run that cannot start would show with the last one's result.
    _report_of(tox_env).unlink(missing_ok=True)


@impl
def tox_after_run_commands(tox_env: ToxEnv) -> None:
    if not _report_of(tox_env).is_file():
        return
    with _merging:
        _ran.append(_REPORTS / tox_env.name)
        merge = ["ort-roundtrip", "report", *map(str, _ran), f"--ort-out={_REPORTS}"]
        root = tox_env.core["tox_root"]
        # Each run has added itself to the job's summary. Each merge would add them all again.
        tox_env.environment_variables.pop("GITHUB_STEP_SUMMARY", None)
        tox_env.execute(merge, StdinSource.OFF, show=True, cwd=root, run_id="report")
