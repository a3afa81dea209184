"""`--ort-model` feeds a user's model the sizes that it takes."""

import pytest

HEAD = '<ir_version: 8, opset_import: ["" : 17]>'
TAKES_ONE_SIZE = "g (float[n, k] x) => (float[?] y) <int64[1] to = {%d}> {y = Reshape(x, to)}"
ROUTES = "mine.onnxtxt and (test_model_ or fixed_against_dynamic and load)"


@pytest.fixture
def run_on(shell):
    def run(elements, selection):
        (shell.folder / "mine.onnxtxt").write_text(f"{HEAD} {TAKES_ONE_SIZE % elements}")
        return shell.command("run", "--ort-model=mine.onnxtxt", "-k", selection)

    return run


def test_model_that_refuses_the_usual_sizes_gets_those_of_check(run_on):
    ran = run_on(128, ROUTES)
    assert ran.code == 0, ran.output
    assert ran.report["cases"] == {"passed": 9, "failed": 0, "known": 0, "old": 0, "unsupported": 0}
    assert len(ran.report["timings"]) == 1


def test_model_that_refuses_them_all_is_sent_to_check(run_on):
    run_on(77, "runs_as_given").assert_refused("x [1, 16]", "Give `check` values", code=1)


def test_model_whose_outputs_tell_nothing_fails_as_it_does_in_check(shell):
    graph = "g (float[n] x) => (float[n] y) {zero = Sub(x, x) y = Div(zero, zero)}"
    (shell.folder / "mine.onnxtxt").write_text(f"{HEAD} {graph}")
    ran = shell.command("run", "--ort-model=mine.onnxtxt", "-k", "passes_check")
    ran.assert_refused("No output can tell", code=1)
