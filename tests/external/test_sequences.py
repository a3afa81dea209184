"""No order of steps changes a model's answers."""

from hypothesis import given
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from ort_roundtrip import (
    cases,
    layouts,
    models,
    moves,
    ort_saves,
    reloads,
    rewrites,
    session_options,
)


class Travels(RuleBasedStateMachine):
    def __init__(self, roundtrip):
        super().__init__()
        self.roundtrip = roundtrip
        self.trip = None

    @initialize(model=models(), options=session_options())
    def start(self, model, options):
        self.trip = self.roundtrip(model, options)

    @rule(layout=layouts())
    def externalize(self, layout):
        self.trip = self.trip.externalize(layout)

    @rule(rewrite=rewrites())
    def fix_shapes(self, rewrite):
        self.trip = self.trip.fix_shapes(rewrite)

    @rule(save=ort_saves(format="onnx"))
    def save(self, save):
        self.trip = self.trip.save(save)

    @rule(move=moves())
    def move(self, move):
        self.trip = self.trip.move(move)

    @rule(how=reloads())
    def reload(self, how):
        self.trip = self.trip.reload(how)

    def teardown(self):
        if self.trip is not None:
            self.trip.assert_matches_baseline()


def test_any_sequence_of_steps(run_machine):
    run_machine(Travels)


@given(case=cases())
def test_any_case(roundtrip, case):
    roundtrip(case).assert_matches_baseline()
