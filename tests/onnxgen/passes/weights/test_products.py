"""Quantized weights feed MatMulNBits, and give what their dense form gives."""

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.passes.weights import products
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.recipes import compression, control_flow
from tests.support.compressed import Palettized, Quantized, attributes, error, linear, nodes
from tests.support.graphs import build, normal
from tests.support.rewrites import cases, check_rules, first_rows

X = normal(3, 96)
EXACT = 5e-6


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("offsets", [None, "whole", "fractional"])
@pytest.mark.parametrize("blocks", [(40, 3), (40, 1), (1, 1), (5, 2)])
@pytest.mark.parametrize(("bits", "signed"), [(4, True), (4, False), (8, True), (8, False)])
def test_every_kind_of_codes_stays_packed(bits, signed, blocks, offsets, target):
    w, bias = Quantized((40, 96), blocks, bits, signed, offsets), normal(40)
    model = build(lambda b, x: b.Add(linear(b, x, w(b)), bias), X, target=target)
    (product,) = nodes(model, "MatMulNBits")
    assert attributes(product)["bits"] == (4 if target == "cpu" else bits)
    assert "accuracy_level" not in attributes(product)
    assert (model.compiled.packing.packed, model.compiled.packing.expanded) == (1, 0)
    assert error(model(X), X @ w.dense.T + bias) < EXACT


def test_a_weight_with_the_inputs_first():
    w = Quantized((96, 40), (3, 40), offsets="whole")
    model = build(lambda b, x: b.MatMul(b.unsqueeze(x, [0]), w(b)), X, flexible=[3], target="cpu")
    assert model.ops["MatMulNBits"] == 1
    assert error(model(X[:2]), X[None, :2] @ w.dense) < EXACT


@pytest.mark.parametrize("shape", [(128,), (128, 5), (2, 128, 5)])
@pytest.mark.parametrize(("options", "limit"), [({}, EXACT), ({"quantize": "int8"}, 0.02)])
def test_a_weight_on_the_left(shape, options, limit):
    w, x = Quantized((160, 128), (160, 4), offsets="fractional"), normal(*shape)
    model = build(lambda b, x: b.MatMul(w(b), x), x, target="cpu", **options)
    assert model.ops["MatMulNBits"] == 1
    assert error(model(x), w.dense @ x) < limit


def test_a_packed_weight_inside_and_outside_a_loop():
    w = Quantized((96, 96), (96, 3), offsets="whole")

    def repeated(b, x):
        weight = w(b)

        def step(carried):
            return [b.Add(carried[0], 1), b.Tanh(linear(b, carried[1], weight))]

        y = control_flow.loop(b, [b.constant(0), x], lambda now: b.Less(now[0], 2), step)[1]
        return linear(b, y, weight)

    model, y = build(repeated, X, target="cpu"), np.tanh(np.tanh(X @ w.dense.T) @ w.dense.T)
    assert (model.ops["MatMulNBits"], model.compiled.packing.expanded) == (2, 0)
    assert error(model(X), y @ w.dense.T) < 10 * EXACT


def test_scales_and_slices_that_were_folded_into_the_weight():
    w, factors = Quantized((120, 96), (120, 3), offsets="whole"), normal(120)

    def layer(b, x):
        y = b.Mul(linear(b, x, w(b)), factors)
        return [b.slice(y, 1, 0, 40), b.Relu(b.slice(y, 1, 80, 120))]

    model, y = build(layer, X, target="cpu"), X @ w.dense.T * factors
    assert model.compiled.packing.expanded == 0
    for got, expected in zip(model(X), [y[:, :40], np.maximum(y[:, 80:], 0)], strict=True):
        assert error(got, expected) < EXACT


@pytest.mark.parametrize("sizes", [(1, 7), (1, 1), (4, 4)])
def test_pointwise_convolution_after_a_scale(sizes):
    w, x = Quantized((40, 96, 1, 1), (40, 3, 1, 1)), normal(2, 96, *sizes)
    factors = normal(96, 1, 1)
    model = build(lambda b, x: b.Conv(b.Mul(x, factors), w(b)), x, target="cpu")
    assert model.ops["MatMulNBits"] == 1
    assert error(model(x), np.einsum("oi,nihw->nohw", w.dense[..., 0, 0], x * factors)) < EXACT


def test_transposes_of_the_neural_engine_layout_cancel():
    up, down = Quantized((64, 96, 1, 1), (64, 3, 1, 1)), Quantized((96, 64, 1, 1), (96, 2, 1, 1))
    x = normal(1, 96, 1, 7)

    def blocks(b, x):
        for _ in range(3):
            x = b.Add(x, b.Conv(b.Relu(b.Conv(x, up(b))), down(b)))
        return x

    model, y = build(blocks, x, target="cpu"), x[0, :, 0]
    for _ in range(3):
        y = y + down.dense[..., 0, 0] @ np.maximum(up.dense[..., 0, 0] @ y, 0)
    assert (model.ops["MatMulNBits"], model.ops["Transpose"]) == (6, 2)
    assert error(model(x)[0, :, 0], y) < EXACT


def test_projections_of_one_input_are_joined():
    ws = [Quantized((n, 96), (n, 3), dtype=np.float16, seed=n) for n in (160, 48, 32)]
    other, bias = Quantized((40, 96), (40, 3), offsets="whole"), normal(48)

    def layers(b, x):
        q, k, v, z = (linear(b, x, w(b)) for w in (*ws, other))
        return [q, b.Add(k, bias), v, z]

    model = build(layers, X, target="cpu")
    assert [attributes(node)["N"] for node in nodes(model, "MatMulNBits")] == [240, 40]
    for got, w, added in zip(model(X), (*ws, other), (0, bias, 0, 0), strict=True):
        # The source rounds each weight to fp16, and the kernel does not.
        assert error(got, X @ w.dense.T + added) < 2**-11


@pytest.mark.parametrize(
    ("w", "rows", "reason"),
    [
        (Quantized((40, 96), (40, 12)), 3, "the weight has 8"),
        (Quantized((40, 96), (1, 96)), 3, "the weight has 1"),
        (Quantized((40, 96), (40, 3), bits=3), 3, "4 or 8 bits"),
        (Quantized((40, 96), (40, 1), bits=8), 100, "twice as slow"),
        (Palettized((40, 96)), 3, "palette"),
    ],
)
def test_what_does_not_fit_is_expanded_and_explained(w, rows, reason):
    x = normal(rows, 96)
    model = build(lambda b, x: linear(b, x, w(b)), x, target="cpu")
    assert (model.ops["MatMulNBits"], model.compiled.packing.expanded) == (0, 1)
    assert any(reason in text for text in model.declined)
    assert error(model(x), x @ w.dense.T) < EXACT


def test_many_rows_take_the_exact_8_bit_kernel():
    w, x = Quantized((40, 96), (40, 1), bits=8, offsets="whole"), normal(1024, 96)
    model = build(lambda b, x: b.Add(linear(b, x, w(b)), normal(40)), x, target="cpu")
    assert attributes(*nodes(model, "MatMulNBits"))["bits"] == 8
    assert error(model(x), x @ w.dense.T + normal(40)) < EXACT


@pytest.mark.parametrize(
    "options", [{}, {"target": "coreml"}, {"target": "cpu", "optimize": False}]
)
def test_other_builds_keep_to_standard_operators(options):
    w = Quantized((40, 96), (40, 3))
    model = build(lambda b, x: linear(b, x, w(b)), X, **options)
    assert not any(node.domain for node in model.compiled.model.graph.node)
    assert error(model(X), X @ w.dense.T) < EXACT


@pytest.mark.parametrize(
    ("w", "bits", "grows"),
    [
        (Quantized((256, 128), (256, 4), offsets="whole"), 4, False),
        (Quantized((256, 128), (256, 4), offsets="fractional"), 4, False),
        (Quantized((256, 128), (256, 4), bits=8), 8, False),
        (Palettized((256, 128), groups=8), 8, True),
    ],
)
def test_int8_activations(w, bits, grows):
    x = normal(2, 128)
    model = build(lambda b, x: linear(b, x, w(b)), x, target="cpu", quantize="int8")
    found = attributes(*nodes(model, "MatMulNBits"))
    assert (found["bits"], found["accuracy_level"]) == (bits, 4)
    assert any("larger" in warning for warning in model.warnings) == grows
    assert error(model(x), x @ w.dense.T) < 0.02


# A float weight for many rows is rotated, so test_to_int8.py looks at its codes instead.
@pytest.mark.parametrize(
    ("rows", "kernel", "own_codes"),
    [(1, "MatMulNBits", False), (1, "MatMulNBits", True), (64, "MatMulIntegerToFloat", True)],
)
def test_the_largest_sums_do_not_saturate(rows, kernel, own_codes):
    x, w = np.ones((rows, 256), np.float32), Quantized((64, 256), (64, 1), bits=8)
    w.codes[:], w.scale[:] = 127, 1 / 127
    weight = w if own_codes else lambda b: b.constant(np.ones((64, 256), np.float32))
    model = build(lambda b, x: linear(b, x, weight(b)), x, target="cpu", quantize="int8")
    assert model.ops[kernel] == 1
    np.testing.assert_allclose(model(x), 256, rtol=1e-5)


def test_a_convolution_counts_as_a_product():
    w, x = normal(128, 128, 1, 1), normal(1, 128, 1, 20)
    model = build(lambda b, x: b.Conv(x, w), x, quantize="int8")
    assert model.ops["MatMulInteger"] == 1
    assert error(model(x)[0, :, 0], w[..., 0, 0] @ x[0, :, 0]) < 0.03


def test_a_slice_of_the_inputs_is_no_slice_of_the_outputs():
    w = Quantized((192, 192), (192, 6))
    model = build(lambda b, x: linear(b, x, b.slice(w(b), 1, 96)), X, target="cpu")
    assert model.ops["MatMulNBits"] == 0
    assert error(model(X), X @ w.dense[:, 96:].T) < EXACT


def test_a_weight_reshaped_from_a_constant_of_unknown_size():
    w = Quantized((80, 96), (80, 3))

    def layer(b, x):
        return linear(b, x, b.Reshape(first_rows(b, w(b), 40), [40, 96]))

    assert error(build(layer, X, target="cpu")(X), X @ w.dense[:40].T) < EXACT


def test_codes_with_a_scale_that_is_an_input_are_no_quantized_weight():
    b, w = Builder(), Quantized((40, 96), (40, 3), bits=8)
    assert code_bits(w(b)) == 8
    assert code_bits(compression.scaled(b, b.constant(w.codes), b.input("s", F32, [40, 3]))) is None


@pytest.mark.parametrize(
    ("bits", "sizes", "stride", "fires"),
    [
        (4, (4, 4), 1, True),
        (8, (1, 7), 1, True),
        (8, (4, 4), 1, False),
        (4, (9, 9), 1, False),
        (4, (4, 4), 2, False),
    ],
)
def test_a_packed_convolution_is_a_product_only_where_that_pays(bits, sizes, stride, fires):
    w, x = Quantized((40, 96, 1, 1), (40, 3, 1, 1), bits), normal(2, 96, *sizes)
    expected = np.einsum("oi,nihw->nohw", w.dense[..., 0, 0], x[..., ::stride, ::stride])

    def layer(b, x):
        return b.Conv(x, w(b), strides=[stride, stride])

    check_rules(products.PACKED_RULES, layer, [x], expected, fires=fires)


LEFT, RIGHT = normal(2, 128, 128), normal(128, 40)
WHOLE_LEFT, WHOLE_RIGHT = np.int32(9 * LEFT[0]), np.int32(9 * RIGHT)


@cases(
    {
        "a constant": (lambda b, x: b.MatMul(b.constant(LEFT[0]), RIGHT), RIGHT, LEFT[0] @ RIGHT),
        "integers": (lambda b, x: b.MatMul(WHOLE_LEFT, x), WHOLE_RIGHT, WHOLE_LEFT @ WHOLE_RIGHT),
        "a batch of weights": (lambda b, x: b.MatMul(LEFT, x), RIGHT, LEFT @ RIGHT),
    }
)
def test_a_weight_stays_on_the_left_if_no_kernel_would_take_it(case):
    graph, x, expected = case
    check_rules(products.INT8_RULES, graph, [x], expected)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_only_a_compressed_convolution_is_explained(is_quantized):
    w, x = Quantized((40, 96, 3), (40, 1, 1)), normal(1, 96, 3)
    model = build(lambda b, x: b.Conv(x, w(b) if is_quantized else w.dense), x, target="cpu")
    assert ["only a 1x1" in reason for reason in model.declined] == [True] * is_quantized
    assert error(model(x).ravel(), (w.dense * x).sum((1, 2))) < EXACT
