"""The lean of the gate and the search, as a Hypothesis backend.

Each choice of a case is one integer to Hypothesis, whichever backend made it. So Hypothesis stores,
replays and shrinks an example without knowing of the lean.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, ClassVar, TypeVar

from hypothesis.control import current_build_context
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

from ort_roundtrip.search.draw import Pick
from ort_roundtrip.search.focus import Focus
from ort_roundtrip.search.themes import THEMES, emphasis
from ort_roundtrip.values.coverage import Coverage

T = TypeVar("T")

# How much likelier a choice becomes when every pair that it would make is new.
_NOVELTY_BONUS = 30
_FOCUS_BONUS = 30
_MOST_DRAWN_EVENLY = 1000
_NONE: frozenset[str] = frozenset()


class Guide(HypothesisProvider):
    """Leans each example to a theme, and to choices that make a pair not met before.

    Hypothesis makes one for each test, so a test's examples depend on no other test.
    """

    lifetime = "test_function"  # type: ignore[assignment]
    # Of the class, because Hypothesis makes the instances.
    focus: ClassVar[Focus] = Focus()
    _random: Random

    def __init__(
        self,
        data: ConjectureData | None = None,
        /,
        coverage: Coverage | None = None,
        excluded: Collection[str] = (),
    ) -> None:
        super().__init__(data)
        self._coverage, self._excluded = coverage or Coverage(), excluded
        # The features that the next integer chooses among, if it is one of ours.
        self.offered: Sequence[str] | None = None

    @contextmanager
    def per_test_case_context_manager(self) -> Iterator[None]:
        self._cd = current_build_context().data
        assert self._cd._random is not None
        self.begin(self._cd._random)
        yield
        # What was drawn, not how it ended: a fault that comes and goes must not change the draws.
        self._coverage.add(self._chosen)

    def begin(self, random: Random, given: Collection[str] = ()) -> Pick:
        """Start an example. A search draws with the result, and spares Hypothesis's records.

        `given` are features that the example will have anyway, such as the passes that it fires.
        """
        self._random = random
        self._theme = random.choice(self.focus.themes or list(THEMES))
        self._chosen = set(given)
        return self._pick

    def _pick(self, features: Sequence[str] | None, choices: Sequence[T]) -> T:
        if features is None:
            return self._random.choice(choices)
        weights = {feature: self._weight(feature) for feature in set(features)}
        (index,) = self._random.choices(range(len(choices)), [weights[f] for f in features])
        self._chosen.add(features[index])
        return choices[index]

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **hints: Any
    ) -> int:
        features, self.offered = self.offered, None
        if min_value is None or max_value is None or hints.get("weights"):
            return super().draw_integer(min_value, max_value, **hints)
        if features is None and max_value - min_value > _MOST_DRAWN_EVENLY:
            return super().draw_integer(min_value, max_value, **hints)
        # Into these, Hypothesis would mix constants from whichever modules happen to be loaded.
        return self._pick(features, range(min_value, max_value + 1))

    def _weight(self, feature: str) -> float:
        if feature in self._excluded:
            return 0
        new_pairs = len(self._chosen - self._coverage.partners.get(feature, _NONE))
        novelty = 1 + _NOVELTY_BONUS * new_pairs / (len(self._chosen) or 1)
        is_aimed_at = feature.removeprefix("block.kind=") in self.focus.blocks
        novelty *= self.focus.features.get(feature, 1)
        return novelty * (_FOCUS_BONUS if is_aimed_at else 1) * emphasis(self._theme, feature)


class Drawn(SearchStrategy[T]):
    """A strategy that calls `function(pick, *arguments)`, and draws no feature in `avoided`."""

    def __init__(
        self, function: Callable[..., T], *arguments: Any, avoided: set[str] | None = None
    ) -> None:
        super().__init__()
        self._function, self._arguments, self._avoided = function, arguments, avoided

    def __repr__(self) -> str:
        return f"{self._function.__name__}({', '.join(map(repr, self._arguments))})"

    def do_draw(self, data: ConjectureData) -> T:
        guide = data.provider if isinstance(data.provider, Guide) else None

        def pick(features: Sequence[str] | None, choices: Sequence[Any]) -> Any:
            if features and self._avoided and not self._avoided.isdisjoint(features):
                # If a test asks for nothing else, its cases run and are reported as unsupported.
                left = [n for n, name in enumerate(features) if name not in self._avoided]
                if left:
                    features, choices = [features[n] for n in left], [choices[n] for n in left]
            if guide:
                guide.offered = features
            index = data.draw_integer(0, len(choices) - 1)
            if guide:
                # Hypothesis does not ask its backend for a choice that it is replaying.
                guide.offered = None
            return choices[index]

        return self._function(pick, *self._arguments)
