import math

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.relay_programs import check, run

X = np.float32([[0.1, 0.5, 0.9], [0.3, 0.7, 0.2]])
P, Q = np.float32([7.5, -7.5, 7.5, -7.5]), np.float32([2, 2, -2, -2])
HALVES = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609, np.inf])
ODD = np.float32([1, np.inf, -np.inf, np.nan])
M, N = np.array([True, True, False, False]), np.array([True, False, True, False])
K = np.int8([-128, -3, 0, 127])
TENSORS = {"x": X, "p": P, "q": Q, "h": HALVES, "odd": ODD, "m": M, "n": N, "k": K}
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]

CASES = {
    **{f"{name}(%x)": getattr(np, name)(X) for name in ("cos", "sinh", "tan", "log2", "log10")},
    "asinh(%x)": np.arcsinh(X),
    "fast_erf(%x)": np.vectorize(math.erf)(X).astype(np.float32),
    "rsqrt(%x)": X**-0.5,
    "power(%x, 2.5f)": X**2.5,
    "round(%h)": np.float32([-3, -1, 0, 1, 2, 3, 8388609, np.inf]),
    "trunc(%p)": np.trunc(P),
    "floor(%k)": K,
    "floor_divide(%p, %q)": P // Q,
    "floor_mod(%p, %q)": P % Q,
    "trunc_divide(%p, %q)": np.trunc(P / Q),
    "trunc_mod(%p, %q)": np.fmod(P, Q),
    "mod(%p, %q)": np.fmod(P, Q),
    "isfinite(%odd)": np.isfinite(ODD),
    "isinf(%odd)": np.isinf(ODD),
    "isnan(%k)": np.zeros(4, bool),
    "not_equal(%m, %n)": M != N,
    "logical_xor(%m, %n)": M ^ N,
    "bitwise_or(%m, %n)": M | N,
    "bitwise_not(%m)": ~M,
    "multiply(%m, %n)": M & N,
    "maximum(%m, %n)": M | N,
    "clip(%x, a_min=0.25f, a_max=inff)": np.maximum(X, 0.25),
    "clip(%x, a_min=0.75f, a_max=0.25f)": np.full_like(X, 0.75),
    "clip(%k, a_min=-1000f, a_max=100f)": np.int8([-128, -3, 0, 100]),
    "where(%k, %p, 0f)": np.where(K, P, 0),
    "where(%m, %n, %m)": np.where(M, N, M),
    'cast(%p, dtype="int32")': np.int32([7, -7, 7, -7]),
    'cast(%k, dtype="uint8")': np.uint8([128, 253, 0, 127]),
    "cast_like(%k, %m)": K != 0,
}


@pytest.mark.parametrize("body", CASES)
def test_values(body):
    check(body, CASES[body], TENSORS, flexible=(2, 4))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_over_the_whole_range(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    x, y = rng.integers(limits.min, limits.max, (2, 64), dtype)
    shift = rng.integers(0, limits.bits, 64, dtype)
    x[:2], y = (limits.min, limits.max), (y >> shift) | 1
    y[:2] = 3
    expected = {
        "floor_divide(%x, %y)": x // y,
        "floor_mod(%x, %y)": x % y,
        "divide(%x, %y)": (x - np.fmod(x, y)) // y,
        "mod(%x, %y)": np.fmod(x, y),
        "left_shift(%x, %s)": x << shift,
        "right_shift(%x, %s)": x >> shift,
        "negative(%y)": -y,
        "maximum(%y, right_shift(%x, %s))": np.maximum(y, x >> shift),
        "sign(%y)": np.sign(y),
    }
    check(f"({', '.join(expected)})", list(expected.values()), {"x": x, "y": y, "s": shift})


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_reinterpret_gives_the_same_bits(bits):
    info, integer = np.finfo(f"float{bits}"), f"int{bits}"
    patterns = np.frombuffer(np.random.default_rng(0).bytes(4096), info.dtype)
    powers = np.ldexp(info.dtype.type(1), np.arange(info.minexp - info.nmant, info.maxexp))
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, info.max, info.min], info.dtype)
    floats = np.concatenate(
        [patterns[~np.isnan(patterns)], powers, np.nextafter(powers, 0 * powers), special]
    )
    as_bits, as_floats = run(
        f'(reinterpret(%f, dtype="{integer}"), reinterpret(%u, dtype="{info.dtype}"))',
        f=floats,
        u=floats.view(f"u{integer}"),
    )
    np.testing.assert_array_equal(as_bits, floats.view(integer), strict=True)
    assert as_floats.tobytes() == floats.tobytes()


def test_a_scalar_without_a_suffix_takes_the_width_of_the_other_operand():
    check("add(%x, 1)", np.int64([2**40 + 1]), {"x": np.int64([2**40])})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("add(%p, %k)", "different types, float32 and int8"),
        ("add(%p, 1)", "different types, float32 and int32"),
        ("add(%p, %x)", "do not broadcast"),
        ('cast(%p, dtype="bfloat16")', "`bfloat16` is not supported"),
        ('reinterpret(%p, dtype="int8")', "number of bits"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(SourceError, match=message):
        run(body, **TENSORS)
