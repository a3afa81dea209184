"""The lean of the gate and the search, and the Hypothesis backend that applies it.

Each choice of a case is one integer to Hypothesis, whichever backend made it. So Hypothesis stores,
replays and shrinks an example without knowing of the lean.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from random import Random
from typing import Any, ClassVar, TypeVar

from hypothesis import strategies as st
from hypothesis.control import current_build_context
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from ort_roundtrip.search.draw import Pick
from ort_roundtrip.search.focus import Focus
from ort_roundtrip.search.themes import THEMES, emphasis
from ort_roundtrip.values.coverage import Coverage

T = TypeVar("T")

# How much likelier a choice becomes when every pair that it would make is new.
_NOVELTY_BONUS = 30
_FOCUS_BONUS = 30
_NONE: frozenset[str] = frozenset()


class Guide:
    """A guide leans each example to a theme, and to choices that make a pair not met before."""

    # Of the class, because Hypothesis makes the backends, and each of those makes its guide.
    focus: ClassVar[Focus] = Focus()

    def __init__(self, coverage: Coverage | None = None, excluded: Collection[str] = ()) -> None:
        self._coverage, self._excluded = coverage or Coverage(), excluded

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

    def end(self) -> None:
        """Note what the example drew. A fault that comes and goes must not change later draws."""
        self._coverage.add(self._chosen)

    def _weight(self, feature: str) -> float:
        if feature in self._excluded:
            return 0
        new_pairs = len(self._chosen - self._coverage.partners.get(feature, _NONE))
        novelty = 1 + _NOVELTY_BONUS * new_pairs / (len(self._chosen) or 1)
        is_aimed_at = feature.removeprefix("block.kind=") in self.focus.blocks
        novelty *= self.focus.features.get(feature, 1)
        return novelty * (_FOCUS_BONUS if is_aimed_at else 1) * emphasis(self._theme, feature)


class Backend(PrimitiveProvider):
    """The backend has a guide make the choices of our strategies, and Hypothesis all the others.

    Hypothesis makes one for each test, so a test's examples depend on no other test.
    """

    # While one of our strategies draws an integer, the features and the choices that it stands for.
    offer: ClassVar[tuple[Sequence[str] | None, range] | None] = None

    def __init__(self, data: Any, /) -> None:
        super().__init__(data)
        self._guide = Guide()

    @contextmanager
    def per_test_case_context_manager(self) -> Iterator[None]:
        default = resolve_name(str(AVAILABLE_PROVIDERS["hypothesis"]))
        self._default: PrimitiveProvider = default(current_build_context().data)
        # Only that backend has the test's seed. Into any draw but a boolean, it would mix
        # constants from whichever modules happen to be loaded.
        self._pick = self._guide.begin(Random(bytes(self.draw_boolean() for _ in range(64))))
        yield
        self._guide.end()

    def draw_integer(self, *bounds: Any, **hints: Any) -> int:
        if self.offer:
            return self._pick(*self.offer)
        return self._default.draw_integer(*bounds, **hints)

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self._default.draw_boolean(p)

    def draw_float(self, **limits: Any) -> float:
        return self._default.draw_float(**limits)

    def draw_string(self, *intervals: Any, **limits: Any) -> str:
        return self._default.draw_string(*intervals, **limits)

    def draw_bytes(self, *sizes: Any, **limits: Any) -> bytes:
        return self._default.draw_bytes(*sizes, **limits)


@st.composite
def Drawn(
    draw: st.DrawFn, function: Callable[..., T], *arguments: Any, avoided: Collection[str] = ()
) -> T:
    """Call `function(pick, *arguments)`, and draw no feature in `avoided`."""

    def pick(features: Sequence[str] | None, choices: Sequence[Any]) -> Any:
        # If a test asks for nothing but avoided features, its cases are reported as unsupported.
        if features and (left := [n for n, name in enumerate(features) if name not in avoided]):
            features, choices = [features[n] for n in left], [choices[n] for n in left]
        Backend.offer = features, range(len(choices))
        try:
            return choices[draw(st.integers(0, len(choices) - 1))]
        finally:
            Backend.offer = None

    return function(pick, *arguments)
