"""What `--ort-focus` aims at, and which patterns the gate takes under it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from itertools import product

from packaging.version import Version

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.as_written import pattern_case
from ort_roundtrip.generate.model import generate
from ort_roundtrip.generate.mutations.session import SESSION_OPTIONS
from ort_roundtrip.generate.patterns import FORMER_NAMES, OWN_PATTERNS, Pattern, patterns
from ort_roundtrip.generate.registry import BLOCKS
from ort_roundtrip.runtime.catalog import kernels_of
from ort_roundtrip.search.routes import OF_STORAGE, ROUTES, focus_words
from ort_roundtrip.search.themes import SHAPE_THEMES, STORAGE_THEMES
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.reaching import passes_and_kernels
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Block, Recipe

_AREAS = ("storage", "shapes", "optimizer", "operators", "routes")
# The share of a search's work for single operators: as a rule, and if some are named.
_OPERATOR_SHARE, _NAMED_OPERATOR_SHARE = 0.1, 0.4
# A mutant costs a third as much as a recipe, so at one half storage keeps most of the time.
_USUAL_SHARE, _SHARE_BESIDE_BLOCKS = 0.5, 0.9
# A route is one choice in hundreds. A named one gets most cases, and those of storage a sixth.
_ROUTE_LEAN, _STORAGE_LEAN = 3000.0, 4.0

# For each pattern, the passes that it fires and the kernels that it runs on this runtime.
Survey = Callable[[], Mapping[str, Collection[str]]]
# Squared, so that the quick profile takes one of each pattern, and the thorough one all.
_EXAMPLES_SQUARED_PER_MUTANT = 100
_MUTANTS_IN_FOCUS_PER_EXAMPLE = 50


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
    # The share of a search's work that single operators get.
    operator_share: float = 0.0


def focus_of(given: Iterable[str], survey: Survey, kernels: Collection[str] = ()) -> Focus:
    """Read the words of a focus. `kernels` are the runtime's, which no pattern need reach."""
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
    known = set(_AREAS).union(of_routes, *of_patterns.values(), *of_blocks.values(), kernels)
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
    focus = Focus(words, tuple(chosen), share, fixes_shapes, config, blocks, themes, features)
    if "operators" in words or names & _lowered(kernels):
        is_alone = not (chosen or blocks or themes or features)
        return replace(focus, operator_share=1 if is_alone else _NAMED_OPERATOR_SHARE)
    # Single operators are folded, and have their shapes fixed.
    return replace(focus, operator_share=_OPERATOR_SHARE * takes_all)


def _words_of(pattern: Pattern) -> set[str]:
    operators = {node.op_type for body in bodies(pattern.skeleton()) for node in body.node}
    keys = [key for key, (_, concerned) in SESSION_OPTIONS.items() if operators & {*concerned}]
    former = [FORMER_NAMES[name] for name in pattern.passes if name in FORMER_NAMES]
    return {*operators, *pattern.passes, *former, *pattern.rules, *pattern.config, *keys}


def _operators_of(kind: str) -> set[str]:
    """Return the operators that a kind of block builds, over all its options."""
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


@cache
def focus_of_run(run: Run) -> Focus:
    words, runtimes = run.settings.focus, run.runtimes
    kernels = kernels_of(runtimes.runtime) if words else ()
    focus = focus_of(words, lambda: _survey(runtimes.alone(runtimes.runtime)), kernels)
    # Without a baseline, new draws of single operators would mostly find old, contrived faults.
    return focus if words else replace(focus, operator_share=_OPERATOR_SHARE * runtimes.are_two)


def _survey(runtimes: Runtimes) -> dict[str, set[str]]:
    """Return the passes and the kernels that each pattern reaches, with free shapes or fixed."""
    reached: dict[str, set[str]] = {name: set() for name in patterns()}
    for (name, pattern), shapes in product(patterns().items(), ("declared", "static")):
        with run_case(pattern_case(pattern, runtimes.runtime.version, shapes), runtimes) as record:
            kernels = passes_and_kernels(record)[1] if record.is_complete else ()
            reached[name].update(record.passes, kernels)
    return reached


def corpus(focus: Focus, seed: int, version: Version) -> dict[str, Case]:
    """Return a case of each pattern in focus, or else of the fewest that fire every rewrite."""
    names = focus.patterns if focus.words else _covering()
    return {name: replace(pattern_case(patterns()[name], version), seed=seed) for name in names}


def families(focus: Focus) -> dict[str, list[str]]:
    """The patterns in focus, by the first word of their names. A user's own stands alone."""
    found: dict[str, list[str]] = {}
    for name in focus.patterns:
        found.setdefault(name if name in OWN_PATTERNS else name.partition("_")[0], []).append(name)
    return found


def mutants_per_pattern(focus: Focus, examples: int) -> int:
    """A narrow focus leaves time for more of them. `examples` is the profile's count."""
    if not focus.words:
        return examples**2 // _EXAMPLES_SQUARED_PER_MUTANT
    return examples * _MUTANTS_IN_FOCUS_PER_EXAMPLE // len(focus.patterns)


def _covering() -> list[str]:
    """Return, for each pass and rule, the first pattern that names it, and the user's own."""
    first = {
        rewrite: name
        for name, pattern in reversed([*patterns().items()])
        for rewrite in (*pattern.passes, *pattern.rules)
    }
    return sorted({*first.values(), *OWN_PATTERNS})
