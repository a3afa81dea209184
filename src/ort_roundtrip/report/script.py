"""A finding's standalone script, which builds a small model itself and reads a larger one."""

import ast
import inspect
import subprocess
import textwrap
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.report import script_checks
from ort_roundtrip.report.draft import summary_of
from ort_roundtrip.report.inline import Inliner, NotInline
from ort_roundtrip.report.script_steps import expecting_step, is_plain, script_steps
from ort_roundtrip.runtime import remote
from ort_roundtrip.runtime.worker import environment_of
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.text import plain
from ort_roundtrip.values.arrays import arrays
from ort_roundtrip.values.files import write_text
from ort_roundtrip.values.messages import steady_words
from ort_roundtrip.values.models import Recipe

SOURCE = "source/model.onnx"
_SPARE_SECONDS = 20
_LONGEST_INLINE = 8000
_SMALL_BYTES = 64
_STANDARD = ("ctypes", "faulthandler", "functools", "os", "re", "shutil", "subprocess", "sys")
_IMPORTS = {"np": "import numpy as np", "onnx": "import onnx"}
_IN_ITS_FOLDER = f"""\
here = os.path.dirname(os.path.abspath(__file__))
if not os.path.isfile(os.path.join(here, "files", {SOURCE!r})):
    raise SystemExit("This script needs its folder, which has the model and the inputs.")
scratch = tempfile.TemporaryDirectory()
root = shutil.copytree(os.path.join(here, "files"), os.path.join(scratch.name, "files"))
at = functools.partial(os.path.join, root)
source = at({SOURCE!r})"""
_LOAD = """\
def load(name):
    with np.load(os.path.join(here, name)) as stored:
        values = [stored[f"arr_{i}"] for i in range(len(stored["names"]))]
        values = [a.astype(object) if a.dtype.kind == "U" else a for a in values]
        return dict(zip(stored["names"].tolist(), values))"""
_RUN = """\
def run(session, feed):
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))"""


def folder_script(failed: Record) -> str:
    """Return the script that reads the model and its inputs from the bundle."""
    steps = script_steps(failed, lambda at, name, _: f"load('expected-{at}.npz')[{name!r}]")
    feeds = f"feeds = [load(f'inputs-{{i}}.npz') for i in range({len(failed.feeds)})]"
    set_up = _IN_ITS_FOLDER + f"\n{feeds}" * ("feeds" in _names(*steps))
    return _assembled(failed, "It needs the other files of its folder.", set_up, *steps)


def inline_script(failed: Record) -> str | None:
    """Return a script that needs no other file and has shown the fault, if there is one."""
    return _proven_inline(failed) or _inline_with_small_weights(failed)


def _inline_with_small_weights(failed: Record) -> str | None:
    """Shrinking leaves a generated weight at its usual size, which is too much to spell out."""
    if not isinstance(recipe := failed.case.model, Recipe) or failed.failure.cost:
        return None
    blocks = tuple(replace(block, size=min(block.size, _SMALL_BYTES)) for block in recipe.blocks)
    if blocks == recipe.blocks:
        return None
    case, runtimes = replace(failed.case, model=replace(recipe, blocks=blocks)), failed.runtimes
    if runtimes.are_two:
        # A fault that the baseline has too would be another one.
        with run_case(case, runtimes.alone(runtimes.baseline)) as theirs:
            if theirs.unsupported or any(theirs.at_failures()):
                return None
    with run_case(case, runtimes) as small:
        alike = (each for each in small.at_failures() if _outline(each) == _outline(failed))
        return next(map(_proven_inline, alike), None)


def _outline(failed: Record) -> tuple[object, ...]:
    failure = failed.failure
    words = None if failure.mismatch else steady_words(failure.message)
    return failed.last.name, failure.symptom, failure.basis, words


def _proven_inline(failed: Record) -> str | None:
    scripts = []
    # Expected values that the script cannot compute hold only for the very same weights and inputs.
    for may_draw in (not failed.failure.mismatch or bool(expecting_step(failed)), False):
        with suppress(NotInline):
            scripts.append(_inline(failed, may_draw))
    for script in (each for each in dict.fromkeys(scripts) if len(each) <= _LONGEST_INLINE):
        with scratch_folder("script") as folder:
            write_text(folder / "reproduce.py", script)
            if script_shows(folder, failed):
                return script
    return None


def _inline(failed: Record, may_draw: bool) -> str:
    overrides = [*failed.stage.overrides, *map(str, failed.case.options.free_dimensions)]
    inliner = Inliner(may_draw, any("denotation" in line for line in overrides))
    steps = script_steps(failed, lambda at, name, array: inliner.array(array))
    names, set_up = _names(*steps), ["scratch = tempfile.TemporaryDirectory()"]
    stages = {"source": failed.untouched} if "source" in names else {}
    stages |= {failed.spell(stage.path): stage for stage in stages_read(failed)}
    set_up += ["root = scratch.name"] * ("root" in names)
    if "at" in names or stages.keys() - {"source"}:
        set_up.append("at = functools.partial(os.path.join, scratch.name)")
    set_up += ["source = os.path.join(scratch.name, 'model.onnx')"] * ("source" in stages)
    set_up += inliner.files(stages)
    if "feeds" in names:
        set_up.append(f"feeds = [{', '.join(map(inliner.feed, failed.feeds.values()))}]")
    return _assembled(failed, "", "\n".join(set_up), *steps)


def stages_read(failed: Record) -> list[Stage]:
    """Return the stages that a script reads and does not write, besides the source model."""
    if failed.failure.cost and failed.failure.cost.against == "step":
        stages = [failed.previous, failed.stage]
    else:
        written = (done.written for done in failed.steps if done.written)
        stages = [stage for stage in written if stage.folder == failed.stage.start][:1]
    return [stage for stage in stages if stage.path != failed.untouched.path]


def _assembled(failed: Record, remark: str, *paragraphs: str) -> str:
    """Put a heading before the paragraphs, with the imports and the functions that they use."""
    body = "\n\n".join(filter(None, paragraphs))
    if failed.failure.symptom == "hang":
        body = f"faulthandler.dump_traceback_later({failed.timeout}, exit=True)\n{body}"
    checks = inspect.getmembers(script_checks, inspect.isfunction)
    functions = {name: inspect.getsource(function) for name, function in checks}
    functions["arrays"] = inspect.getsource(arrays)
    functions |= {"load": _LOAD, "run": _RUN if is_plain(failed) else inspect.getsource(remote.run)}
    prelude = [ast.unparse(s) for s in ast.parse(PRELUDE).body if getattr(s, "name", "") != "at"]
    names = _names(body, *prelude) | {"os"}
    while wanted := [name for name in functions if name in names]:
        text = "\n\n\n".join(functions.pop(name).strip() for name in wanted)
        names, body = names | _names(text), f"\n{text}\n\n\n{body.lstrip()}"
    heading = plain(f"{summary_of(failed)}. {remark}")
    lines = [
        *(f"# {line}" for line in textwrap.wrap(heading, 98)),
        *["from __future__ import annotations"] * (") -> " in body),
        f"import {', '.join(name for name in (*_STANDARD, 'tempfile', 'timeit') if name in names)}",
        'os.environ["ORT_DISABLE_TELEMETRY"] = "1"',
        *(line for name, line in _IMPORTS.items() if name in names),
        *["from numpy import inf, nan"] * bool(names & {"inf", "nan"}),
        *prelude,
    ]
    return "\n".join([*lines, "", body, ""])


def _names(*sources: str) -> set[str]:
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def script_shows(bundle: Path, failed: Record) -> bool | None:
    """Run a folder's script, as its reader will. Return None if that tells nothing."""
    runtime, failure = failed.runtime, failed.failure
    others = [failed.runtimes.baseline.interpreter.path] * bool(failure.cost)
    with scratch_folder("script") as scratch:
        try:
            done = subprocess.run(
                [runtime.interpreter.path, bundle / "reproduce.py", *others],
                capture_output=True,
                cwd=scratch,
                env=environment_of(runtime.interpreter, str(scratch)),
                timeout=failed.timeout + _SPARE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return None
    # Python ends with 1 on any exception, and only the finding's own counts.
    error = " ".join(done.stderr.decode(errors="replace").rpartition("Traceback (")[2].split())
    signs = ["AssertionError", "check_model(", "Timeout ("]
    if not (failure.mismatch or failure.problem or failure.cost or failure.check):
        signs.append(max(steady_words(failure.message), key=len).strip())
    return done.returncode != 0 and (done.returncode != 1 or any(sign in error for sign in signs))
