"""What `--ort-focus` aims at."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.model import generate
from ort_roundtrip.graphs.mutations.session import SESSION_OPTIONS
from ort_roundtrip.graphs.patterns import FORMER_NAMES, Pattern, patterns
from ort_roundtrip.graphs.registry import BLOCKS
from ort_roundtrip.search.routes import OF_STORAGE, ROUTES, focus_words
from ort_roundtrip.search.themes import SHAPE_THEMES, STORAGE_THEMES
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.models import Block, Recipe

_AREAS = ("storage", "shapes", "optimizer", "routes")
# A mutant costs a third as much as a recipe, so at one half storage keeps most of the time.
_USUAL_SHARE, _SHARE_BESIDE_BLOCKS = 0.5, 0.9
# A route is one choice in hundreds. A named one gets most cases, and those of storage a sixth.
_ROUTE_LEAN, _STORAGE_LEAN = 3000.0, 4.0

# For each pattern, the passes that it fires and the kernels that it runs on this runtime.
Survey = Callable[[], Mapping[str, Collection[str]]]


@dataclass(frozen=True)
class Focus:
    words: tuple[str, ...] = ()
    # The patterns to mutate, and the share of a search's cases that their mutants get.
    patterns: tuple[str, ...] = ()
    mutant_share: float = 0.0
    # Every mutant has its shapes fixed.
    fixes_shapes: bool = False
    # The values that a session option takes in turn.
    config: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What recipes lean to. With no themes, they take them all.
    blocks: frozenset[str] = frozenset()
    themes: tuple[str, ...] = ()
    # How much likelier each choice becomes that leads to a route aimed at.
    features: Mapping[str, float] = field(default_factory=dict)


def focus_of(given: Iterable[str], survey: Survey, swept: Collection[str] = ()) -> Focus:
    """`swept` are the operators that the run's cost sweep has, which no pattern need reach."""
    words = tuple(dict.fromkeys(word.lower() for word in given))
    if not words:
        return Focus(patterns=tuple(patterns()))
    names, of_routes = {word for word in words if word not in _AREAS}, focus_words()
    names -= of_routes.keys() - SESSION_OPTIONS.keys()
    of_patterns = {name: _words_of(p) for name, p in patterns().items()} if names else {}
    of_blocks = {kind: _operators_of(kind) for kind in BLOCKS} if names else {}
    if names - _lowered(*of_patterns.values(), *of_blocks.values()):
        # Perhaps an operator that only the optimizer makes.
        for name, reached in survey().items():
            of_patterns[name].update(reached)
    known = set(_AREAS).union(of_routes, *of_patterns.values(), *of_blocks.values(), swept)
    for word in (word for word in given if word.lower() not in _lowered(known)):
        raise InputError(_no_such(word, known))

    takes_all = "optimizer" in words or "shapes" in words
    chosen = [
        name for name in patterns() if takes_all or names & _lowered(of_patterns.get(name, ()))
    ]
    blocks = frozenset(kind for kind, operators in of_blocks.items() if names & _lowered(operators))
    themes = (*STORAGE_THEMES * ("storage" in words), *SHAPE_THEMES * ("shapes" in words))
    features = {ROUTES[name].feature: _STORAGE_LEAN for name in OF_STORAGE if "storage" in words}
    features |= {feature: _ROUTE_LEAN for word in words for feature in of_routes.get(word, ())}
    share = _USUAL_SHARE if themes or features else _SHARE_BESIDE_BLOCKS if blocks else 1
    config = {key: values for key, (values, _) in SESSION_OPTIONS.items() if key in names}
    fixes_shapes = "shapes" in words and "optimizer" not in words
    share *= bool(chosen)
    return Focus(words, tuple(chosen), share, fixes_shapes, config, blocks, themes, features)


def _words_of(pattern: Pattern) -> set[str]:
    operators = {node.op_type for body in bodies(pattern.skeleton()) for node in body.node}
    keys = [key for key, (_, concerned) in SESSION_OPTIONS.items() if operators & {*concerned}]
    former = [FORMER_NAMES[name] for name in pattern.passes if name in FORMER_NAMES]
    return {*operators, *pattern.passes, *former, *pattern.rules, *pattern.config, *keys}


def _operators_of(kind: str) -> set[str]:
    """With each choice of each of the block's options."""
    dtype, options = BLOCKS[kind].dtypes[0], BLOCKS[kind].options
    choices = [(), *(((name, value),) for name in options for value in set(options[name]))]
    recipes = (Recipe((Block(kind, dtype=dtype, options=choice),)) for choice in choices)
    models = (generate(recipe, 0).model for recipe in recipes)
    return {node.op_type for model in models for body in bodies(model) for node in body.node}


def _lowered(*groups: Iterable[str]) -> set[str]:
    return {word.lower() for group in groups for word in group}


def _no_such(word: str, known: set[str]) -> str:
    spelled = {each.lower(): each for each in sorted(known)}
    longer = [each for each in spelled if word and word.lower() in each]
    near = list(dict.fromkeys([*get_close_matches(word.lower(), spelled, 4), *longer]))[:6]
    offer = f" Did you mean {', '.join(spelled[each] for each in near)}?" if near else ""
    return (
        f"--ort-focus: no generated model reaches {word!r}.{offer} It takes an operator, "
        f"a pass or rule, a route, a session option's key, or one of {', '.join(_AREAS)}."
    )
