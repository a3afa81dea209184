"""Does one gate catch a fault in any kernel? `python benchmarks/planted_kernels.py [OPERATOR...]`.

It plants one fault at a time in a copy of this interpreter's runtime, and judges the gate's own
cases of that operator against the sound runtime:

- for each optional attribute of each operator, a runtime that ignores the attribute;
- for each operator, a runtime whose answer is wrong only on several threads;
- the same, but only if a tensor is large enough for threads to share the work.
"""

import argparse
import json
import runpy
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ort_roundtrip.checks.screen import screen
from ort_roundtrip.engine.source import source_of
from ort_roundtrip.generate.operators.draw import tables
from ort_roundtrip.runtime.catalog import operators_in
from ort_roundtrip.search.operators import USUAL_EXAMPLES, cases_of, forms_in_focus
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.triage.verdict import Triage
from ort_roundtrip.values.case import Case

CONFTEST = Path(__file__).parents[1] / "tests" / "harness" / "conftest.py"
KINDS = ("attribute", "threads", "threads on 10,000 values")
# The file `choice` says which fault the runtime has at present.
FAULT = """
import json

def chosen(model):
    with open({choice!r}) as stream:
        kind, op, name = json.load(stream)
    nodes = [n for n in model.graph.node if (n.domain + "." + n.op_type).lstrip(".") == op]
    return kind, nodes, name

original = ort.InferenceSession.__init__
def ignoring(self, given, *arguments, **keywords):
    content = given if isinstance(given, bytes) else open(given, "rb").read()
    if content[4:8] != b"ORTM":
        model = onnx.load_from_string(content)
        kind, nodes, name = chosen(model)
        for node in nodes if kind == "attribute" else ():
            kept = [each for each in node.attribute if each.name != name]
            del node.attribute[:]
            node.attribute.extend(kept)
        if isinstance(given, bytes):
            given = model.SerializeToString()
        else:
            onnx.save(model, given := str(given) + ".planted")
    original(self, given, *arguments, **keywords)
ort.InferenceSession.__init__ = ignoring

def on_run(session, outputs):
    kind, nodes, _ = chosen(session.model)
    if kind == "attribute" or not nodes or session.get_session_options().intra_op_num_threads == 1:
        return
    shapes = [each.shape for each in session.get_inputs()] + [np.shape(outputs[0])[:9]]
    if kind == "threads" or any(np.prod(s) >= 10_000 for s in shapes if str not in map(type, s)):
        first = outputs[0][-1] if isinstance(outputs[0], list) and outputs[0] else outputs[0]
        if isinstance(first, dict) and first:
            first[min(first)] += 1
        elif isinstance(first, np.ndarray) and first.size:
            # The last thread's share is cleared, or set to one where it was clear.
            share = first.reshape(-1)[-max(first.size // 4, 1) :]
            share[:] = "" if share.dtype == object else share == 0
"""

# The kind of fault, the operator and the attribute.
Plant = tuple[str, str, str]
NONE = (KINDS[0], "", "")


def plants(run: Run, only: list[str]) -> Iterator[Plant]:
    operators = operators_in(run.runtimes.each)
    for op in sorted(op for op in operators.kernels if op.rpartition(".")[2] in only or not only):
        attributes = (each.attributes.items() for each in operators.versions(op))
        optional = {name for own in attributes for name, each in own if not each.is_required}
        yield from ((KINDS[0], op, name) for name in sorted(optional))
        yield from ((kind, op, "") for kind in KINDS[1:])


def gate_cases(run: Run) -> dict[tuple[str, str], list[Case]]:
    """Index the gate's cases by operator, and by operator and attribute."""
    found = defaultdict(list)
    forms = [form for table in tables() for form in forms_in_focus(run, table)]
    for case in cases_of(run, forms, USUAL_EXAMPLES):
        for node in source_of(case, run.runtimes.newest_opset).model.graph.node:
            for name in ("", *(each.name for each in node.attribute)):
                found[f"{node.domain}.{node.op_type}".lstrip("."), name].append(case)
    return found


def is_caught(run: Run, cases: list[Case], plant: Plant, choice: Path) -> bool:
    def is_suspect(case: Case, fault: Plant) -> bool:
        choice.write_text(json.dumps(fault))
        return screen([case], run.runtimes, listens=False)[case].status is None

    # A planted fault always repeats, so the gate's reruns in fresh workers would only take time.
    triage = Triage(run.runtimes, is_strict=True, insists=False)
    # Each operator's first cases are its large ones, which are slow to judge.
    for case in cases if plant[0] == KINDS[2] else reversed(cases):
        # A case that meets a fault of ORT's own does not count.
        if is_suspect(case, plant) and not is_suspect(case, NONE):
            choice.write_text(json.dumps(plant))
            finding = triage.outcome(case).finding
            if finding and finding.fails:
                return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    caught: dict[Plant, bool] = {}
    with tempfile.TemporaryDirectory() as folder:
        home, choice = Path(folder, "python"), Path(folder, "choice")
        choice.write_text(json.dumps(NONE))
        python = runpy.run_path(CONFTEST)["planted_python"](FAULT.format(choice=str(choice)), home)
        settings = Settings(Path(folder, "out"), str(python), sys.executable, seed=given.seed)
        with open_run(settings) as run:
            cases = gate_cases(run)
            for plant in plants(run, given.operators):
                caught[plant] = is_caught(run, cases[plant[1:]], plant, choice)
    for kind in KINDS:
        own = {plant: is_red for plant, is_red in caught.items() if plant[0] == kind}
        missed = [f"{op}.{name}".rstrip(".") for (_, op, name), is_red in own.items() if not is_red]
        print(f"{kind}: {sum(own.values())} of {len(own)} caught. Survivors: {', '.join(missed)}")
    asked = [is_red for plant, is_red in caught.items() if plant[0] != KINDS[2]]
    print(f"attributes and threads together: {sum(asked)} of {len(asked)}")
    return 0 if sum(asked) >= 0.9 * len(asked) else 1


if __name__ == "__main__":
    sys.exit(main())
