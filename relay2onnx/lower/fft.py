"""Fourier transforms."""

from __future__ import annotations

import math

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import at_most, product, show
from onnxgen.ir.dtypes import F32, F64
from onnxgen.ir.graph import Value
from relay2onnx.lower.registry import op
from relay2onnx.lower.shapes import stack


@op("dft")
def dft(b: Builder, real: Value, imaginary: Value, *, inverse: bool = False) -> list[Value]:
    if not real.is_float:
        raise SourceError(f"it needs floats, not {real.dtype}")
    require_rank(1, or_more=True, real=real)
    pairs = stack(b, [real, imaginary], axis=-1)
    signals = b.reshape(pairs, [product(real.dims[:-1]), real.dims[-1], 2])
    # In fp32 ONNX Runtime loses digits on lengths that are no power of two.
    spectra = b.refine(b.DFT(b.cast(signals, F64), inverse=inverse), signals.dims)
    pairs = b.reshape(b.cast(spectra, real.dtype), pairs.dims)
    return [b.Gather(pairs, part, axis=real.rank) for part in (0, 1)]


def _fourier_basis(b: Builder, bins: int, period: int) -> Value:
    """The real and imaginary weights of each bin, as [bins, 2, period]."""
    phases = b.Mod(b.Mul(b.unsqueeze(b.arange(bins), [1]), b.arange(period)), period)
    angles = b.Mul(b.cast(phases, F32), -2 * math.pi / period)
    return stack(b, [b.Cos(angles), b.Sin(angles)], axis=1)


@op("stft")
def stft(
    b: Builder,
    data: Value,
    window: Value,
    *,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool = False,
    onesided: bool = True,
) -> Value:
    """The short-time Fourier transform.

    Unlike PyTorch, TVM puts a short window at the start of the frame and takes its period.
    """
    if not 0 < win_length <= n_fft or window.rank != 1 or at_most(window.size, win_length - 1):
        raise SourceError(
            f"a window of shape {show(window.dims)} does not fit "
            f"`win_length={win_length}` and `n_fft={n_fft}`"
        )
    require_rank(1, or_more=True, data=data)
    *batch, length = data.dims
    bins = n_fft // 2 + 1 if onesided else n_fft
    taps = b.cast(b.slice(window, 0, 0, win_length), F32)
    taps = b.Div(taps, math.sqrt(n_fft)) if normalized else taps
    filters = b.cast(b.Mul(_fourier_basis(b, bins, win_length), taps), data.dtype)
    signals = b.reshape(data, [product(batch), 1, length])
    spectra = b.Conv(
        b.slice(signals, 2, 0, win_length - n_fft or None),
        b.reshape(filters, [2 * bins, 1, win_length]),
        strides=[hop_length],
    )
    return b.swap_last_axes(b.reshape(spectra, [*batch, bins, 2, spectra.dims[-1]]))
