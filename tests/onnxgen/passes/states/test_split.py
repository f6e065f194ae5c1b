"""Random reads and writes of a stacked state, against NumPy."""

import numpy as np
import pytest

from irsource.split_states import split_arrays
from onnxgen.passes.states.split import JOINED, join_parts, read_parts
from onnxgen.rewriting.driver import Rewriter
from tests.support.graphs import build, normal
from tests.support.mil_programs import convert, literal, program, type_of

SHAPES = [(4, 1, 2, 5, 3), (2, 3, 2, 5, 3), (6, 2, 5, 3), (1, 6, 5, 3), (4, 5, 3)]


def random_slice(random, shape):
    """Mostly one layer, but also runs of layers, strides and negative bounds."""
    cuts = []
    for axis, size in enumerate(shape):
        start = int(random.integers(size))
        stop = int(random.integers(start, size)) + 1
        choices = [(0, size, 1), (start, start + 1, 1), (start - size, stop, 1), (start, size, 2)]
        weights = [0.05, 0.8, 0.1, 0.05] if axis == 0 else [0.65, 0.2, 0.1, 0.05]
        cuts.append(choices[random.choice(4, p=weights)])
    begin, end, stride = (literal(list(column)) for column in zip(*cuts, strict=True))
    return tuple(slice(*cut) for cut in cuts), f"begin = {begin}, end = {end}, stride = {stride}"


@pytest.mark.parametrize("seed", range(15))
def test_parts_compute_what_the_whole_state_does(seed):
    random, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    before, x = normal(*shape), normal(1)
    state, whole, lines, wanted = before.copy(), type_of(before), [], []
    for i in range(3):
        index, bounds = random_slice(random, shape)
        piece = type_of(state[index])
        state[index] *= x
        lines += [
            f"{whole} old{i} = read_state(input = s);",
            f"{piece} piece{i} = slice_by_index(x = old{i}, {bounds});",
            f"{piece} scaled{i} = mul(x = piece{i}, y = x);",
            f"{whole} new{i} = slice_update(x = old{i}, update = scaled{i}, {bounds});",
            f"write_state(data = new{i}, input = s);",
        ]
        index, bounds = random_slice(random, shape)
        wanted.append(state[index] @ state[index].swapaxes(-1, -2))
        lines += [
            f"{type_of(state[index])} read{i} = slice_by_index(x = new{i}, {bounds});",
            f"{type_of(wanted[-1])} y{i} = matmul(x = read{i}, y = read{i}, "
            "transpose_y = bool(true));",
        ]
    text = program("\n".join(lines), {"s": f"state<{whole}>", "x": x}, "y0, y1, y2")
    model = convert(text, split_states=True, optimize=bool(seed % 3))
    (split,) = model.compiled.split_states
    feeds = split_arrays({"s": before, "x": x}, [split])
    results = model.session.run(None, feeds)
    for got, want in zip(results, wanted, strict=False):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
    parts = {part.input: array for part, array in zip(split.parts, results[3:], strict=True)}
    np.testing.assert_allclose(split.join(parts), state, atol=1e-6, strict=True)


@pytest.mark.parametrize(("axis", "fires"), [(0, True), (1, False)])
def test_a_read_moves_onto_the_parts_unless_it_needs_them_all(axis, fires):
    state = normal(2, 5, 3)

    def graph(b, *parts):
        (joined,) = b.append(JOINED, parts, [(state.dtype, state.shape)], {})
        result = b.Identity(b.slice(joined, axis, 1, 2))
        assert Rewriter(b).run([read_parts]) == fires
        Rewriter(b).run([join_parts])
        return result

    np.testing.assert_array_equal(build(graph, *state)(*state), state.take([1], axis))
