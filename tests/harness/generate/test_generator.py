"""Generated models are valid, and depend on nothing but their recipe and seed."""

import hashlib
import random
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ort_roundtrip import Block, Recipe, models
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.model import generate
from ort_roundtrip.generate.registry import BLOCKS
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.draw import draw_recipe
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.models import MIB

DIGEST = """\
import hashlib, sys
from ort_roundtrip.generate.model import generate
from ort_roundtrip import Recipe
from ort_roundtrip.values.decode import decoded
digest = hashlib.sha256()
for recipe in decoded({recipes!r}, list[Recipe], ""):
    digest.update(generate(recipe, 7).model.SerializeToString())
print(digest.hexdigest())
"""


def densified(sparse):
    values = onnx.numpy_helper.to_array(sparse.values)
    dense = np.zeros(sparse.dims, values.dtype)
    indices = onnx.numpy_helper.to_array(sparse.indices)
    dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = (
        values
    )
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def make_dense(model):
    """The full check takes no sparse operand, though the format and ORT do."""
    for body in list(bodies(model)):
        if isinstance(body, onnx.GraphProto):
            body.initializer.extend(map(densified, body.sparse_initializer))
            body.ClearField("sparse_initializer")
        for attribute in (each for node in body.node for each in node.attribute):
            if attribute.name == "sparse_value":
                dense = densified(attribute.sparse_tensor)
                attribute.CopyFrom(onnx.helper.make_attribute("value", dense))


def assert_valid(recipe, weights_seed=0):
    model = generate(recipe, weights_seed).model
    onnx.checker.check_model(model)
    make_dense(model)
    onnx.checker.check_model(model, full_check=True)


@seed(1)
@settings(max_examples=200)
@given(recipe=models(), weights_seed=st.integers(0, 999))
def test_any_model_is_valid(recipe, weights_seed):
    assert_valid(recipe, weights_seed)


def searched_recipes(count):
    rng, guide = random.Random(1), Guide()
    return tuple(draw_recipe(guide.begin(rng)) for _ in range(count))


def test_models_of_a_search_are_valid():
    for recipe in searched_recipes(500):
        assert_valid(recipe)


@pytest.mark.parametrize("kind", BLOCKS)
def test_each_dtype_and_option_of_a_block_is_valid(kind):
    dtypes, options = BLOCKS[kind].dtypes, BLOCKS[kind].options
    for dtype in set(dtypes):
        assert_valid(Recipe((Block(kind, dtype=dtype),)))
    for option in {(name, choice) for name, choices in options.items() for choice in choices}:
        # The default size makes a square matrix, in which swapped axes would go unseen.
        assert_valid(Recipe((Block(kind, size=1020, dtype=dtypes[0], options=(option,)),)))


def test_another_process_generates_the_same_bytes(shell):
    recipes = searched_recipes(25)
    stored = b"".join(generate(recipe, 7).model.SerializeToString() for recipe in recipes)
    script = DIGEST.format(recipes=to_json(recipes))
    ran = shell.run(sys.executable, "-c", script, env={"PYTHONHASHSEED": 1})
    assert ran.last_line == hashlib.sha256(stored).hexdigest()


def test_seed_decides_weights_and_inputs():
    first, again, other = (generate(Recipe(), number) for number in (1, 1, 2))
    assert first.model == again.model != other.model
    assert np.array_equal(first.feeds((3,))["x0"], again.feeds((3,))["x0"])
    assert not np.array_equal(first.feeds((3,))["x0"], other.feeds((3,))["x0"])


@pytest.mark.parametrize("size", [127, 128, 1023, 1025, MIB + 1])
def test_weight_has_the_asked_size_to_the_byte(size):
    graph = generate(Recipe((Block("dequantize", size=size, dtype="int8"),)), 0).model.graph
    assert size in [len(tensor.raw_data) for tensor in graph.initializer]


@pytest.mark.parametrize("shapes", ["static", "dynamic"])
@seed(1)
@given(data=st.data())
def test_strategy_keeps_to_its_arguments(shapes, data):
    recipe = data.draw(models(shapes=shapes, blocks=["gemm"]))
    assert recipe.is_dynamic == (shapes == "dynamic")
    assert {block.kind for block in recipe.blocks} == {"gemm"}


def test_unknown_block_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"no block 'mutmul'; use one of .*matmul"):
        models(blocks=["mutmul"])
