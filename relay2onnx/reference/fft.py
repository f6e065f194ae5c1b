"""Fourier transforms."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import windows
from relay2onnx.reference.registry import op


@op("dft")
def dft(real: Array, imaginary: Array, *, inverse: bool = False) -> list[Array]:
    result = (np.fft.ifft if inverse else np.fft.fft)(real + 1j * imaginary.astype(np.float64))
    return [result.real.astype(real.dtype), result.imag.astype(real.dtype)]


@op("stft")
def stft(
    x: Array,
    window: Array,
    *,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool = False,
    onesided: bool = True,
) -> Array:
    """The short-time Fourier transform.

    Frames are `n_fft` long, but TVM transforms only their first `win_length` samples.
    """
    frames = windows(x.astype(np.float64), [n_fft], [hop_length])[..., :win_length]
    rows = np.arange(n_fft // 2 + 1 if onesided else n_fft) % win_length
    spectrum = np.fft.fft(frames * window[:win_length])[..., rows].mT
    if normalized:
        spectrum /= math.sqrt(n_fft)
    return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)
