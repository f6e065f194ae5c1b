import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.calibration import calibrator
from onnxgen.passes.precision.statistics import Extremes, Moments
from onnxgen.recipes.control_flow import branch
from tests.support.graphs import build, normal
from tests.support.transformers import SelfAttention, samples, snr, weight, with_outliers

X = normal(16, 128)
ORTHOGONAL = [np.linalg.qr(normal(128, 128, seed=seed))[0] for seed in range(12)]
# The third layer adds a signal that is 30 times as large, and the graph takes it away again.
LARGE = 30 * ORTHOGONAL[0]


def chain(b, x):
    for index, matrix in enumerate(ORTHOGONAL):
        if index == 2:
            exact = b.cast(b.MatMul(b.cast(x, np.dtype(np.float64)), np.float64(LARGE)), x.dtype)
            x = b.Sub(b.MatMul(x, matrix + LARGE), exact)
        else:
            x = b.Neg(b.MatMul(x, -matrix))
    return x


EXPECTED = np.linalg.multi_dot([X, *ORTHOGONAL])


def calibrated(function=chain, **options):
    return build(function, X, quantize="int8", calibrate=samples(16, 128), **options)


def test_a_layer_that_costs_far_more_than_it_saves_stays_in_float():
    blind, model = build(chain, X, quantize="int8"), calibrated()
    assert (blind.ops["MatMulInteger"], model.ops["MatMulInteger"]) == (12, 11)
    assert snr(blind(X), EXPECTED) < 12
    assert snr(model(X), EXPECTED) == pytest.approx(model.compiled.accuracy.snr_db["y0"], abs=1)
    assert snr(model(X), EXPECTED) > 25


def test_noise_from_many_layers_is_cut_to_a_useful_level_without_a_budget(monkeypatch):
    """No layer of this chain stands out, and together they give less than this floor."""

    def even_chain(b, x):
        for matrix in ORTHOGONAL:
            x = b.Neg(b.MatMul(x, -matrix))
        return x

    assert calibrated(even_chain).ops["MatMulInteger"] == 12
    monkeypatch.setattr(calibrator, "LEAST_DECIBELS", 31)
    model = calibrated(even_chain)
    assert 0 < model.ops["MatMulInteger"] < 12
    assert snr(model(X), EXPECTED) > 30


@pytest.mark.parametrize(("budget", "fewest", "most"), [(3, 12, 12), (31, 2, 8), (70, 0, 0)])
def test_a_budget_is_met_with_few_layers_in_float(budget, fewest, most):
    model = calibrated(min_snr=budget)
    assert model.compiled.accuracy.snr_db["y0"] >= budget
    assert snr(model(X), EXPECTED) > budget - 1
    assert fewest <= model.ops["MatMulInteger"] <= most


def test_a_budget_holds_for_a_small_output_beside_a_large_one():
    def two(b, x):
        return b.Mul(b.MatMul(b.Neg(x), ORTHOGONAL[5]), 1e4), chain(b, x)

    model = calibrated(two, min_snr=25)
    assert min(model.compiled.accuracy.snr_db.values()) >= 25
    assert snr(model(X)[1], EXPECTED) > 24


def test_a_budget_that_cannot_be_met_is_an_error():
    with pytest.raises(SourceError, match=r"--min-snr 190 cannot be met: `y0` reaches"):
        calibrated(SelfAttention(), min_snr=190)


def test_the_held_out_samples_are_not_fitted_on():
    fitted = samples(16, 128, count=4, change=with_outliers)
    changed = [fitted[0], {"x0": X}, fitted[2], {"x0": -X}]
    first, second = (
        build(
            lambda b, x: b.MatMul(x, weight(128, 128)),
            X,
            quantize="int8",
            calibrate=each,
            min_snr=1,
        )
        for each in (fitted, changed)
    )
    np.testing.assert_array_equal(first(X), second(X))
    assert first.compiled.accuracy.snr_db != second.compiled.accuracy.snr_db


def test_samples_of_several_lengths_and_several_passes_give_the_same_model(monkeypatch):
    feeds = [{"x0": with_outliers(normal(rows, 128))} for rows in (9, 20, 33, 16)]
    whole = build(chain, X, flexible=[16], quantize="int8", calibrate=feeds, min_snr=1)
    monkeypatch.setattr(calibrator, "MOST_OBSERVED_BYTES", 15000)
    in_parts = build(chain, X, flexible=[16], quantize="int8", calibrate=feeds, min_snr=1)
    np.testing.assert_array_equal(whole(X), in_parts(X))


def test_a_layer_in_a_branch_can_stay_in_float():
    def chosen(b, x):
        flag = b.Greater(b.ReduceMax(x, keepdims=0), 0.0)
        return branch(b, flag, lambda: [b.MatMul(x, ORTHOGONAL[0])], lambda: [b.Neg(x)])

    assert calibrated(chosen).ops["MatMulInteger"] == 1
    assert snr(calibrated(chosen, min_snr=60)(X), X @ ORTHOGONAL[0]) > 60


def test_indices_beside_float_outputs_are_not_compared():
    def with_indices(b, x):
        y = b.MatMul(x, ORTHOGONAL[0])
        return y, b.ArgMax(y, axis=1)

    assert list(calibrated(with_indices).compiled.accuracy.snr_db) == ["y0"]


def test_statistics_are_those_of_all_samples_together():
    parts, moments, extremes = [normal(2, 3, n) + 5 for n in (4, 0, 9)], Moments(1), Extremes()
    assert not moments.is_usable
    for part in parts:
        moments.add(part)
        extremes.add(part)
    whole = np.concatenate(parts, 2)
    np.testing.assert_allclose(moments.mean, whole.mean((0, 2)), rtol=1e-6)
    np.testing.assert_allclose(moments.deviation, whole.std((0, 2)), rtol=1e-5)
    assert (extremes.lowest, extremes.highest) == (0, whole.max())
