import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from onnxgen.ir.dtypes import F32, I32
from onnxgen.recipes.control_flow import loop
from onnxgen.recipes.indexing import scatter_slices
from tests.support import cells
from tests.support.cells import BATCH, FEATURES, STEPS, WIDTH, NumPy, arrays_for, scan, weights
from tests.support.graphs import build, normal
from tests.support.rewrites import cases


def counted(b, limit, states, step, start=0, stride=1):
    """`for i in range(start, limit, stride): states = step(i, *states)`."""
    return loop(
        b,
        [b.constant(start, I32), *states],
        lambda values: b.Less(values[0], limit),
        lambda values: [b.Add(values[0], stride), *step(*values)],
    )[1:]


def carrying(cell, index=lambda b, i: i, **counting):
    def network(b, x, *states):
        w = weights(b)

        def step(i, *states):
            return cell(b, w, b.Gather(x, index(b, i)), *states)

        return counted(b, b.size(x.dims[0], I32), states, step, **counting)

    return network


def last_states(cell, steps, states):
    return scan(NumPy(), weights(NumPy()), cell, steps, states)[1]


def products_in_loop(model):
    (node,) = (node for node in model.compiled.model.graph.node if node.op_type == "Loop")
    return sum(inner.op_type == "Gemm" for inner in node.attribute[0].g.node)


@pytest.mark.parametrize(("op", "cell"), cells.WITH_OPERATOR)
def test_a_loop_around_a_cell_becomes_its_operator(op, cell):
    x, *states = arrays_for(cell)
    model = build(carrying(cell), x, *states)
    cells.assert_all_close(model(x, *states), last_states(cell, x, states))
    assert (model.ops[op], model.ops["Loop"], model.ops["Gather"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("variation", "order", "layers"),
    [
        ({"index": lambda b, i: b.Sub(STEPS - 1, i)}, slice(None, None, -1), 1),
        ({"start": 2}, slice(2, None), 1),
        ({"start": STEPS}, slice(0), 0),
        ({"stride": 2}, slice(None, None, 2), 0),
    ],
)
def test_the_steps_that_the_loop_takes_are_kept(variation, order, layers):
    x, h = arrays_for(cells.tvm_gru)
    model = build(carrying(cells.tvm_gru, **variation), x, h)
    cells.assert_all_close(model(x, h), last_states(cells.tvm_gru, x[order], [h]))
    assert model.ops["GRU"] == layers


def with_history(fill=0, read=0, reduction="add"):
    """As coremltools writes a GRU: all states in one buffer, and indices that wrap."""

    def network(b, x, h):
        stored, (length, batch, _) = weights(b), x.dims

        def w(*key):
            return b.cast(stored(*key), x.dtype)

        history = b.concat([b.unsqueeze(h, [0]), b.full([length, batch, WIDTH], fill, x.dtype)], 0)

        def step(i, history):
            short = b.cast(b.cast(i, np.dtype("int16")), I32)
            wrapped = b.Where(b.GreaterOrEqual(short, 0), short, b.Add(short, b.size(length, I32)))
            before = b.Gather(history, b.Add(i, read))
            (h,) = cells.torch_gru(b, w, b.Gather(x, wrapped), before)
            return [scatter_slices(b, history, b.Add(i, 1), h, 0, reduction)]

        return counted(b, b.size(length, I32), [history], step)

    return network


def history_of(x, h, fill=0, read=0, reduction="add"):
    history = np.concatenate([h[None], np.full([len(x), *h.shape], fill, np.float32)])
    for i, step in enumerate(x):
        (new,) = cells.torch_gru(NumPy(), weights(NumPy()), step, history[i + read])
        history[i + 1] = new + (history[i + 1] if reduction == "add" else 0)
    return [history]


@pytest.mark.parametrize("flexible", [[], [STEPS, BATCH]])
@pytest.mark.parametrize(
    ("variation", "layers"),
    [({}, 1), ({"fill": 1, "reduction": "update"}, 1), ({"fill": 1}, 0), ({"read": 1}, 0)],
)
def test_a_buffer_of_states(variation, layers, flexible):
    model = build(with_history(**variation), *arrays_for(cells.torch_gru), flexible=flexible)
    arrays = arrays_for(cells.torch_gru, *([2, 9] if flexible else []))
    cells.assert_all_close(model(*arrays), history_of(*arrays, **variation))
    assert (model.ops["GRU"], model.ops["Loop"]) == (layers, 1 - layers)


def test_a_loop_in_fp16():
    arrays = arrays_for(cells.torch_gru)
    halves = [array.astype(np.float16) for array in arrays]
    model = build(with_history(), *halves, precision="source")
    np.testing.assert_allclose(model(*halves), *history_of(*arrays), atol=4e-3)
    assert (model.ops["GRU"], model.ops["Loop"]) == (1, 0)


def test_two_layers_in_one_loop():
    def both(b, w, x, first, second):
        (first,) = cells.tanh_rnn(b, w, x, first)
        return first, *cells.tvm_gru(b, w, first, second)

    x, *states = arrays_for(cells.torch_lstm)
    model = build(carrying(both), x, *states)
    cells.assert_all_close(model(x, *states), last_states(both, x, states))
    assert (model.ops["RNN"], model.ops["GRU"], model.ops["Loop"]) == (1, 1, 0)


@pytest.mark.parametrize("cell", cells.NEAR_MISSES)
def test_other_loops_keep_only_the_products_of_the_state(cell):
    x, *states = arrays_for(cell, batch=1)
    model = build(carrying(cell), x, *states, flexible=[STEPS])
    cells.assert_all_close(model(x[:4], *states), last_states(cell, x[:4], states))
    assert products_in_loop(model) == (2 if cell is cells.projected_lstm else 1)


@pytest.mark.parametrize("count", [-1, 0, 1, STEPS])
def test_a_count_that_is_an_input_may_be_zero(count):
    def network(b, x, h, limit):
        w = weights(b)
        return counted(b, limit, [h], lambda i, h: cells.tanh_rnn(b, w, b.Gather(x, i), h))

    x, h = arrays_for(cells.tanh_rnn)
    model = build(network, x, h, np.int32(0))
    expected = last_states(cells.tanh_rnn, x[: max(count, 0)], [h])
    cells.assert_all_close(model(x, h, np.int32(count)), expected)
    assert products_in_loop(model) == 1


def test_an_invariant_product_leaves_a_loop_without_a_counter():
    def step(b, w, x, h):
        return b.Add(h, b.Sigmoid(cells.dense(b, w, "x", x)))

    def network(b, x, h):
        w = weights(b)

        def is_low(values):
            return b.Less(b.reduce("ReduceMax", values[0], [0, 1]), 9.0)

        return loop(b, [h], is_low, lambda values: [step(b, w, x, values[0])])

    (x, *_), h = arrays_for(cells.tanh_rnn)
    model, expected = build(network, x, h), h
    while expected.max() < 9:
        expected = step(NumPy(), weights(NumPy()), x, expected)
    cells.assert_all_close(model(x, h), [expected])
    assert products_in_loop(model) == 0


# As many steps as rows, so that a counter is a valid index of either axis.
X, H = arrays_for(cells.tanh_rnn, steps=BATCH)
STATES = np.stack([last_states(cells.tanh_rnn, X[: t + 1], [H])[0] for t in range(BATCH)])
ZEROS = np.zeros_like(STATES)


def with_second_variable(initial, update):
    """An RNN whose loop also carries `update(b, i, variable, h)`, and returns that."""

    def network(b, x, h):
        w = weights(b)

        def step(i, h, variable):
            (h,) = cells.tanh_rnn(b, w, b.Gather(x, i), h)
            return [h, update(b, i, variable, h)]

        return counted(b, b.size(BATCH, I32), [h, b.constant(initial)], step)

    return build(network, X, H)


def stored(b, buffer, index, rows, **attrs):
    rows = b.unsqueeze(rows, [0])
    return b.ScatterElements(buffer, b.expand(index, rows.dims), rows, **attrs)


@cases(
    {
        "each state": (ZEROS, lambda b, i, buffer, h: stored(b, buffer, i, h), STATES, 0),
        "another size": (H[:1], lambda b, i, last, h: h, STATES[-1], 1),
        "a total": (np.int32(0), lambda b, i, total, h: b.Add(total, i), 0 + 1 + 2, 1),
        "a new buffer each time": (
            ZEROS,
            lambda b, i, buffer, h: stored(b, b.constant(ZEROS), i, h),
            np.concatenate([ZEROS[:-1], STATES[-1:]]),
            1,
        ),
        "an index that wraps": (
            ZEROS,
            lambda b, i, buffer, h: stored(b, buffer, b.Add(i, -1), h),
            np.roll(STATES, -1, 0),
            1,
        ),
        "indices from the end": (
            np.concatenate([ZEROS, ZEROS]),
            lambda b, i, buffer, h: stored(b, buffer, b.Add(i, -2 * BATCH), h),
            np.concatenate([STATES, ZEROS]),
            1,
        ),
        "another axis": (
            ZEROS,
            lambda b, i, buffer, h: stored(b, buffer, i, h, axis=1, reduction="add"),
            np.concatenate([STATES.sum(1)[None], ZEROS[1:]]),
            1,
        ),
        "a part of a row": (
            np.zeros((BATCH, BATCH, 2 * WIDTH), F32),
            lambda b, i, buffer, h: stored(b, buffer, i, h),
            np.concatenate([STATES, ZEROS], 2),
            1,
        ),
    }
)
def test_a_loop_stays_unless_each_of_its_results_can_be_rebuilt(case):
    initial, update, expected, loops = case
    model = with_second_variable(initial, update)
    np.testing.assert_allclose(model(X, H)[1], expected, atol=1e-5)
    assert model.ops["Loop"] == loops


def test_a_buffer_that_is_too_short_still_fails():
    model = with_second_variable(ZEROS[1:], lambda b, i, buffer, h: stored(b, buffer, i, h))
    with pytest.raises((Fail, InvalidArgument), match="out of"):
        model(X, H)


SQUARE, ROW_BIASES = normal(FEATURES, FEATURES), normal(BATCH, FEATURES)


def in_a_varying_shape(b, i, x):
    shape = b.Where(b.Less(i, 1), b.sizes([BATCH, FEATURES]), b.sizes([FEATURES, BATCH]))
    return b.reshape(b.Add(b.Reshape(x, shape), b.cast(i, F32)), [BATCH, FEATURES])


@cases(
    {
        "a varying shape": (in_a_varying_shape, X + np.arange(BATCH, dtype=F32)[:, None, None]),
        "a varying weight": (lambda b, i, x: b.Gemm(b.Gemm(x, x, transB=1), x), X @ X.mT @ X),
        "a sum over the rows": (lambda b, i, x: b.CumSum(x, 0), X.cumsum(1)),
        "a bias for each row": (
            lambda b, i, x: b.Relu(b.Gemm(x, SQUARE, ROW_BIASES)),
            (X @ SQUARE + ROW_BIASES).clip(0),
        ),
    }
)
def test_an_input_that_cannot_be_computed_for_all_steps_at_once(case):
    prepare, prepared = case

    def network(b, x, h):
        w = weights(b)

        def step(i, h):
            return cells.tanh_rnn(b, w, prepare(b, i, b.Gather(x, i)), h)

        return counted(b, b.size(BATCH, I32), [h], step)

    model = build(network, X, H)
    cells.assert_all_close(model(X, H), last_states(cells.tanh_rnn, prepared, [H]))
    assert model.ops["Loop"] == 1
