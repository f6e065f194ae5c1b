"""Slices, gathers and scatters."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.mil_programs import check, convert, literal, operator, program, type_of

X = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
SLICES = [
    np.s_[1:, :-1, ::2],
    np.s_[::-1, 3:0:-2, -2::-1],
    np.s_[-1, :, 1:99],
    np.s_[:, 2, -2],
    np.s_[:, 1:3, :],
    np.s_[:, :, :],
    np.s_[1:2, :, :],
    np.s_[0, 1:3, 2:4],
    np.s_[-2:9, 1::2, :],
    np.s_[:, -9::-1, :],
]


def slice_arguments(index):
    """The bounds, and the arguments that must be constants."""
    parts = [part if isinstance(part, slice) else slice(part, 0) for part in index]
    bounds = {
        "begin": np.int32([part.start or 0 for part in parts]),
        "end": np.int32([part.stop or 0 for part in parts]),
    }
    return bounds, {
        "stride": [part.step or 1 for part in parts],
        "begin_mask": [part.start is None for part in parts],
        "end_mask": [part.stop is None for part in parts],
        "squeeze_mask": [isinstance(part, int) for part in index],
    }


@pytest.mark.parametrize("kind", ["static", "flexible", "computed"])
@pytest.mark.parametrize("index", SLICES, ids=str)
def test_slices_are_pythons(index, kind):
    bounds, how = slice_arguments(index)
    inputs = {"x": X} | (bounds if kind == "computed" else {})
    how |= {} if kind == "computed" else bounds
    how["flexible"] = (4, 5) if kind == "flexible" else ()
    check("slice_by_index", inputs, X[index], **how)
    updated = X.copy()
    updated[index] *= -1
    check("slice_update", inputs | {"update": -X[index]}, updated, **how)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 1, 0)])
def test_layers_of_a_stacked_cache_are_written_without_copying_the_others(order):
    cache, row = X.astype(np.float32), np.full((1, 5), -1, np.float32)
    first = f"squeeze_mask = {literal([True, False, False])}"
    lines, want, reads = [], cache.copy(), []
    for step, layer in enumerate(order):
        lines += [
            f"tensor<int32, [3]> b{step} = concat(axis = int32(0), "
            f"values = ({literal([layer])}, at, {literal([0])}));",
            f"tensor<int32, [3]> e{step} = add(x = b{step}, y = {literal([1, 1, 5])});",
            f"{type_of(row)} u{step} = mul(x = row, y = fp32({step + 1}));",
            f"{type_of(cache)} c{step + 1} = slice_update(x = c{step}, update = u{step}, "
            f"begin = b{step}, end = e{step}, {first});",
            f"{type_of(cache[0])} r{step} = slice_by_index(x = c{step + 1}, "
            f"begin = {literal([layer, 0, 0])}, end = {literal([layer + 1, 4, 5])}, {first});",
        ]
        want[layer, 2] = -1 - step
        reads.append(want[layer].copy())
    inputs = {"c0": cache, "row": row, "at": np.int32([2])}
    model = convert(program("\n".join(lines), inputs, "c3, r0, r1, r2"))
    for got, expected in zip(model(*inputs.values()), [want, *reads], strict=True):
        np.testing.assert_array_equal(got, expected)
    graph = model.compiled.model.graph
    sizes = {
        value.name: np.prod([size.dim_value for size in value.type.tensor_type.shape.dim])
        for value in [*graph.value_info, *graph.output]
    }
    copying = (node for node in graph.node if node.op_type in ("Concat", "ScatterND"))
    assert sum(sizes[node.output[0]] == cache.size for node in copying) == 1


@pytest.mark.parametrize("flexible", [(), (4, 5)])
def test_slice_by_size(flexible):
    bounds = {"begin": np.int8([1, -3, -2]), "size": np.int8([-1, 2, 2])}
    check("slice_by_size", {"x": X}, X[1:, 1:3, 3:], flexible=flexible, **bounds)
    check("slice_by_size", {"x": X, **bounds}, X[1:, 1:3, 3:], flexible=flexible)


@pytest.mark.parametrize("dtype", [np.int32, np.uint16, np.int8])
def test_gathers(dtype):
    indices = np.array([[2, 0], [1, 1], [0, 2]], dtype)
    inputs = {"x": X, "indices": indices}
    check("gather", inputs, X[:, indices], axis=-2)
    expected = np.stack([x[:, i] for x, i in zip(X, indices, strict=True)])
    check("gather", inputs, expected, axis=2, batch_dims=1, flexible=(3, 4))
    check("gather_nd", inputs, X[tuple(indices.T)])
    check("gather_nd", inputs, X[(range(3), *indices.T)], batch_dims=1)
    expected = np.take_along_axis(X[0, :3], indices, 1)
    check("gather_along_axis", inputs | {"x": X[0, :3]}, expected, axis=1)


def test_negative_indices_wrap():
    check("gather", {"x": X, "indices": np.int32(-1)}, X[-1], opset=15)


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
@pytest.mark.parametrize(
    ("mode", "row"),
    [
        ("update", [3, 48, 4]),
        ("add", [27, 48, 30]),
        ("sub", [21, 48, 18]),
        ("mul", [72, 48, 192]),
        ("div", [8, 48, 3]),
        ("max", [24, 48, 24]),
        ("min", [3, 48, 2]),
    ],
)
def test_scatters_apply_repeated_indices_in_turn(mode, row, dtype):
    data, updates = np.array([[24, 48, 24]] * 2, dtype), np.array([[2, 3, 4]] * 2, dtype)
    indices, expected = np.int32([2, 0, -1]), np.array([row] * 2, dtype)
    how = {"mode": mode, "opset": 16, "options": {"precision": "source"}}
    inputs = {"data": data, "updates": updates}
    check("scatter", inputs, expected, indices=indices, axis=1, **how)
    check("scatter_along_axis", inputs, expected, indices=np.stack([indices] * 2), axis=1, **how)
    pairs = np.int32([[[i, j] for j in indices] for i in range(2)])
    check("scatter_nd", inputs | {"indices": pairs}, expected, flexible=(3,), **how)


def test_non_zero():
    check("non_zero", {"x": X % 7 == 0}, np.argwhere(X % 7 == 0).astype(np.int32))


def test_reverse_sequence():
    lengths, expected = np.int8([3, 0, 2, 1, 3]), X.copy()
    for batch, length in enumerate(lengths):
        expected[:length, :, batch] = X[:length, :, batch][::-1]
    check("reverse_sequence", {"x": X, "lengths": lengths}, expected, seq_axis=0, batch_axis=2)


@pytest.mark.parametrize(
    ("name", "constants", "message"),
    [
        ("slice_by_index", {"begin": [0], "end": [1]}, "`begin` must have 3 elements"),
        ("slice_by_index", {"begin": [0] * 3, "end": [1] * 3, "stride": [0] * 3}, "stride of 0"),
        (
            "slice_by_index",
            {"begin": [3, 0, 0], "end": [1] * 3, "squeeze_mask": [True] * 3},
            "index 3 is out of range",
        ),
        ("slice_update", {"begin": [0] * 3, "end": [1] * 3, "update": X}, "does not fit a slice"),
        ("gather", {"indices": [0.0]}, "must be integers"),
        ("gather", {"indices": [0], "batch_dims": 1}, "`batch_dims` is 1"),
        ("gather_nd", {"indices": [0] * 4}, "do not fit"),
    ],
)
def test_refuses(name, constants, message):
    with pytest.raises(SourceError, match=message):
        operator(name, {"x": X}, X, **constants)
