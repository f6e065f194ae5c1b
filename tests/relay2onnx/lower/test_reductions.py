"""Reductions, running totals, sorting and Fourier transforms."""

import numpy as np
import pytest

from tests.support.graphs import normal
from tests.support.relay_programs import check

X, SIGNAL, WINDOW = normal(2, 3, 5), normal(2, 23), normal(6)
TIES = np.int32([[3, 1, 3, -7, 1], [2, 2, 2, 2, -9]])
HUGE = np.int64([2**62 + 1, 3, -7])
TENSORS = {
    "x": X,
    "t": TIES,
    "huge": HUGE,
    "flags": X > 0,
    "signal": SIGNAL,
    "window": WINDOW,
    "ordered": np.int32([[-7, 1, 1, 3, 3], [0, 2, 2, 2, 9]]),
    "v": np.float32([4, 2, 4, 9, 2]),
}


def pair(spectrum):
    return [spectrum.real.astype(np.float32), spectrum.imag.astype(np.float32)]


def short_time(n_fft, bins):
    frames = [SIGNAL[:, start : start + 6] * WINDOW for start in range(0, 24 - n_fft, 4)]
    return np.stack(pair(np.fft.fft(frames)[..., np.arange(bins) % 6].transpose(1, 2, 0)), -1)


CASES = {
    "sum(%x)": X.sum(),
    "sum(%x, axis=[])": X.sum(),
    "max(%x, axis=[1], exclude=True, keepdims=True)": X.max((0, 2), keepdims=True),
    "min(%x, axis=[0, 1, 2], exclude=True)": X,
    "prod(%x, axis=[-1, 0])": X.prod((0, 2)),
    "mean(%x, axis=[1])": X.mean(1),
    "mean(%t, axis=[1])": np.int32([0, 0]),
    "sum(%t, axis=[0], keepdims=True)": TIES.sum(0, np.int32, keepdims=True),
    "prod(%t, axis=[1])": np.int32([-63, -144]),
    "sum(%huge)": np.int64(2**62 - 3),
    "prod(%huge)": np.int64(-(2**62) - 21),
    "all(%flags, axis=[1])": (X > 0).all(1),
    "any(%flags, axis=[1])": (X > 0).any(1),
    "variance(%x, mean(%x, axis=[2], keepdims=True), axis=[2])": X.var(2),
    "variance(%x, mean(%x, keepdims=True), unbiased=True)": X.var(ddof=1),
    "argmax(%t, axis=[1])": np.int32([0, 0]),
    "argmax(%t, axis=[1], select_last_index=True, keepdims=True)": np.int32([[2], [3]]),
    "argmin(%t)": np.int32(9),
    "argmin(%x, axis=[1], exclude=True)": np.int32(X.swapaxes(0, 1).reshape(3, -1).argmin(1)),
    "collapse_sum_like(%x, %v)": X.sum((0, 1)),
    "collapse_sum_to(%x, shape_of(%t), shape=[3, 1])": X.sum((0, 2))[:, None],
    "cumsum(%t)": TIES.cumsum(dtype=np.int32),
    'cumsum(%flags, axis=-1, dtype="int64", exclusive=True)': (X > 0).cumsum(-1) - (X > 0),
    "cumprod(%x, axis=2)": X.cumprod(2),
    "cumprod(%v, exclusive=True)": np.float32([1, 4, 8, 32, 288]),
    "sort(%x, axis=1, is_ascend=False)": -np.sort(-X, 1),
    'argsort(%t, is_ascend=False, dtype="int64")': np.argsort(-TIES, kind="stable"),
    'topk(%t, k=2, dtype="int32")': [np.int32([[3, 3], [2, 2]]), np.int32([[0, 2], [0, 1]])],
    'topk(%v, k=0, ret_type="indices", is_ascend=True, dtype="float32")': np.float32(
        [1, 4, 0, 2, 3]
    ),
    "searchsorted(%ordered, %t)": np.int32([[3, 1, 3, 0, 1], [1, 1, 1, 1, 0]]),
    'searchsorted(take(%ordered, 0, axis=0), %t, right=True, dtype="int64")': np.int64(
        [[5, 3, 5, 1, 3], [3, 3, 3, 3, 0]]
    ),
    "unique(%v)": [
        np.float32([2, 4, 9, 0, 0]),
        np.int32([1, 0, 3, 5, 5]),
        np.int32([1, 0, 1, 2, 0]),
        np.int32([3]),
    ],
    "%0 = unique(%v, sorted=False, return_counts=True); (%0.0, %0.4)": [
        np.float32([4, 2, 9, 0, 0]),
        np.int32([2, 2, 1, 0, 0]),
    ],
    "dft(%x, abs(%x))": pair(np.fft.fft(X + 1j * abs(X))),
    "dft(%v, %v, inverse=True)": pair(np.fft.ifft(TENSORS["v"] * (1 + 1j))),
    "stft(%signal, %window, n_fft=6, hop_length=4, win_length=6)": short_time(6, 4),
    "stft(%signal, %window, n_fft=9, hop_length=4, win_length=6, normalized=True, "
    "onesided=False)": short_time(9, 9) / 3,
}


@pytest.mark.parametrize("body", CASES)
def test_values(body):
    check(body, CASES[body], TENSORS, flexible=(2, 3, 5, 23))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_nothing_to_reduce(dtype):
    expected = [np.zeros(2, dtype), np.ones(2, dtype)]
    tensors = {"x": np.zeros((2, 0), dtype)}
    check("(sum(%x, axis=[1]), prod(%x, axis=[1]))", expected, tensors, flexible=(0,))
