import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from onnxgen.ir.dtypes import F32
from onnxgen.targets.cpu import stft
from tests.support.graphs import build, normal
from tests.support.layers import convolved
from tests.support.rewrites import cases, check_rules


def periodic(window, taps):
    return window(taps + 1)[:-1]


def basis(window, size, padded=False):
    """Cosine rows, then sine rows."""
    if padded:
        window = np.pad(window, (size - len(window)) // 2)
    angles = 2 * np.pi / size * np.outer(range(size // 2 + 1), range(len(window)))
    return (np.concatenate([np.cos(angles), -np.sin(angles)]) * window).astype(np.float32)


def spectrum(x, filters, hop, pads=(0, 0)):
    return convolved(x.astype(np.float64), filters[:, None], [hop], pads)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())


HANN = basis(periodic(np.hanning, 400), 400)
BANKS = {
    "periodic": (HANN, 160),
    "symmetric, padded": (basis(np.hanning(400), 512, padded=True), 160),
    "shorter than the transform": (basis(np.hamming(400), 512), 147),
    "rectangular, hop longer than the frame": (basis(np.ones(256), 256), 300),
    "odd size": (basis(np.blackman(441), 441), 110),
    "prime size": (basis(periodic(np.hamming, 797), 797), 100),
    "interleaved": (HANN.reshape(2, -1, 400).transpose(1, 0, 2).reshape(-1, 400), 160),
    "without the last bin": (np.delete(HANN, [200, 401], 0), 160),
    "rounded to fp16": (basis(periodic(np.hanning, 1024), 1024).astype(np.float16), 256),
    "rounded, first tap unpaired": (basis(periodic(np.hamming, 800), 800).astype(np.float16), 128),
}


@pytest.mark.parametrize("name", BANKS)
def test_a_windowed_transform_keeps_both_parts(name):
    filters, hop = BANKS[name]
    x = normal(1, 1, 15001)
    model = build(
        lambda b, x: b.Conv(x, b.cast(b.constant(filters[:, None]), F32), strides=[hop]),
        x,
        target="cpu",
    )
    assert model.ops["Conv"] == 0
    assert_close(model(x), spectrum(x, filters, hop))


def test_flexible_batch_and_length_with_padding_and_bias():
    bias = normal(402)
    model = build(
        lambda b, x: b.Conv(x, HANN[:, None], bias, strides=[160], pads=[200, 30]),
        normal(3, 1, 2000),
        flexible=[3, 2000],
        target="cpu",
    )
    assert model.ops["Conv"] == 0
    for x in normal(3, 1, 2000), normal(1, 1, 170), normal(2, 1, 1289):
        assert_close(model(x), spectrum(x, HANN, 160, (200, 30)) + bias[:, None])


def test_two_convolutions_share_one_first_stage():
    x = normal(2, 1, 1, 4000)
    model = build(
        lambda b, x: [
            b.Conv(x, part[:, None, None], strides=[1, 160]) for part in np.split(HANN, 2)
        ],
        x,
        target="cpu",
    )
    assert (model.ops["Conv"], model.ops["FusedMatMul"]) == (0, 2)
    assert_close(np.concatenate(model(x), 1)[:, :, 0], spectrum(x[:, 0], HANN, 160))


def test_power_of_sliced_parts():
    def power(b, x):
        y = b.Conv(x, HANN[:, None], strides=[160])
        real, imaginary = b.slice(y, 1, 0, 201), b.slice(y, 1, 201)
        return b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary))

    x = normal(1, 1, 4000)
    frames = sliding_window_view(x[0, 0], 400)[::160] * periodic(np.hanning, 400)
    model = build(power, x, target="cpu")
    assert (model.ops["Conv"], model.ops["Gather"]) == (0, 2)
    assert_close(model(x)[0], np.abs(np.fft.rfft(frames)).T ** 2)


def one_weight_off():
    filters = HANN.copy()
    filters[57, 123] += 1e-4
    return filters


@pytest.mark.parametrize(
    ("filters", "samples", "reason"),
    [
        (one_weight_off(), 2000, "neither"),
        (normal(128, 256), 2000, "neither"),
        (basis(np.hanning(400), 512, padded=True).astype(np.float16), 2000, "neither"),
        (HANN, 400, "too small"),
        (HANN.astype(np.float16), 15000, "too small"),
    ],
)
def test_other_filters_stay_a_convolution(filters, samples, reason):
    weight = filters[:, None].astype(np.float32)
    model = build(
        lambda b, x: b.Conv(x, weight, strides=[160]), normal(1, 1, samples), target="cpu"
    )
    assert model.ops["FusedMatMul"] == 0
    assert any(reason in found for found in model.declined)


SIGNAL = np.abs(normal(1, 1, 15000))
SPECTRUM = spectrum(SIGNAL, HANN, 160)


def analysis(b, x, filters=HANN, **attrs):
    return b.Conv(x, filters[:, None], strides=[160], **attrs)


def with_exact_types(b, x):
    with b.exact_types():
        return analysis(b, x)


@cases(
    {
        "exact types": (with_exact_types, SPECTRUM),
        "a constant signal": (lambda b, x: analysis(b, b.constant(SIGNAL)), SPECTRUM),
        "two channels in groups": (
            lambda b, x: analysis(b, b.concat([x, b.Neg(x)], 1), group=2),
            SPECTRUM * np.repeat([[1], [-1]], 201, 0),
        ),
        "a dilation": (
            lambda b, x: analysis(b, x, dilations=[2]),
            spectrum(SIGNAL[..., ::2], HANN, 80),
        ),
    }
)
def test_other_convolutions_with_the_same_filters_stay(case):
    graph, expected = case
    check_rules(stft.RULES, graph, [SIGNAL], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("filters", "hop", "reasons"),
    [
        (HANN[:60], 160, []),
        (np.pad(basis(np.ones(62), 62), [(0, 0), (0, 70)]), 160, []),
        (np.where(HANN.max() == HANN, np.inf, HANN), 160, []),
        (HANN.astype(np.float16), 160, []),
        (HANN, 12, ["its frames overlap too much"]),
    ],
    ids=["few filters", "few taps", "infinite", "fp16", "a short hop"],
)
def test_filters_that_are_not_worth_factoring(filters, hop, reasons):
    x = SIGNAL[..., :2000].astype(filters.dtype)
    model = build(
        lambda b, x: b.Conv(x, filters[:, None], strides=[hop]), x, target="cpu", precision="source"
    )
    assert (model.ops["FusedMatMul"], model.declined) == (0, reasons)
    rtol = np.finfo(filters.dtype).eps
    np.testing.assert_allclose(model(x), spectrum(x, filters, hop), rtol=rtol, atol=1e-3)


def test_a_huge_filter_bank_is_not_read(monkeypatch):
    monkeypatch.setattr(stft, "MOST_WEIGHTS", HANN.size - 1)
    check_rules(stft.RULES, analysis, [SIGNAL], SPECTRUM, atol=1e-3)


TABLE, ROWS = normal(6, 4000), np.int64([5, 0, 3, 3])


@pytest.mark.parametrize(
    "miss", [None, "rows are an input", "a matrix of rows", "another axis", "constant", "shown"]
)
def test_a_slice_of_gathered_rows_gathers_only_those(miss):
    rows, axis = ROWS[:, None] if miss == "a matrix of rows" else ROWS, int(miss == "another axis")

    def graph(b, x, given):
        table = b.constant(TABLE) if miss == "constant" else x
        gathered = b.Gather(table, given if miss == "rows are an input" else rows)
        return [b.slice(gathered, axis, 1), gathered if miss == "shown" else x]

    expected = [np.delete(TABLE[rows], 0, axis), TABLE[rows] if miss == "shown" else TABLE]
    check_rules(stft.RULES, graph, [TABLE, rows], expected, fires=not miss)
