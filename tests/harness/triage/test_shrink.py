"""The shrinker keeps what a fault needs, and nothing else."""

from hypothesis import given, seed, settings

from ort_roundtrip import (
    Block,
    Case,
    Externalize,
    ModelFile,
    Move,
    Options,
    OrtSave,
    Recipe,
    Reload,
    cases,
)
from ort_roundtrip.engine.run import is_well_formed
from ort_roundtrip.generate.registry import kind_of
from ort_roundtrip.triage.shrink import shrink

AMPLE_SECONDS = 600
BULKY = Case(
    Recipe(
        blocks=(
            Block("gemm", size=65_536, options=(("bias", True),)),
            Block("conv", dtype="float16", holder="sparse", owners=("loop", "if"), role="shared"),
        ),
        inputs=("batch", "unnamed"),
        opset=21,
    ),
    (
        Externalize("onnx", threshold=0),
        OrtSave(data_file="w.bin", min_size=8, prepacks=True),
        Move(folder="with space"),
        Reload(sizes=((1,), (3, 5))),
    ),
    Options(level="basic"),
    seed=5,
)


def test_only_the_features_that_meet_in_the_fault_are_left():
    def fails(case):
        is_sparse_in_if = any(b.holder == "sparse" and "if" in b.owners for b in case.model.blocks)
        return is_sparse_in_if and any(getattr(step, "prepacks", False) for step in case.steps)

    assert shrink(BULKY, fails, AMPLE_SECONDS) == Case(
        Recipe((Block(holder="sparse", owners=("if",)),)), (OrtSave(prepacks=True), Reload())
    )


def test_two_equal_steps_shrink_together():
    def fails(case):
        return len(case.steps) == 2 and case.steps[0] == case.steps[1]

    twice = Case(Recipe(), (Externalize(threshold=0, alignment=1),) * 2)
    assert shrink(twice, fails, AMPLE_SECONDS).steps == (Externalize(),) * 2


def test_model_file_stays_while_its_steps_shrink():
    case = Case(ModelFile("model.onnx"), BULKY.steps)
    smallest = shrink(case, lambda c: any(isinstance(s, Move) for s in c.steps), AMPLE_SECONDS)
    assert smallest == Case(ModelFile("model.onnx"), (Move(), Reload()))


def test_no_time_left_means_no_attempt():
    tried = []
    assert shrink(BULKY, tried.append, seconds=-1) == BULKY
    assert not tried


@seed(1)
@settings(max_examples=20)
@given(case=cases())
def test_each_candidate_is_new_and_can_be_run(case):
    tried = []
    assert shrink(case, tried.append, AMPLE_SECONDS) == case
    assert len({case, *tried}) == len(tried) + 1
    assert all(is_well_formed(candidate.steps) for candidate in tried)
    for block in {block for candidate in tried for block in candidate.model.blocks}:
        kind_of(block)
