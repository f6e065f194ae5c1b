"""Convert small Relay programs from their text, and run them in ONNX Runtime."""

import re
import tempfile
from pathlib import Path

import numpy as np

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from onnxgen.building.builder import Builder
from relay2onnx.lower import lower
from relay2onnx.read import read
from tests.support.graphs import Model


def type_text(array, flexible=()):
    sizes = ", ".join("?" if size in flexible else str(size) for size in array.shape)
    return f"Tensor[({sizes}), {array.dtype}]" if array.ndim else str(array.dtype)


def program_text(body, flexible=(), **inputs):
    """A `@main` with one parameter per example. Sizes listed in `flexible` become `?`."""
    parameters = ", ".join(
        f"%{name}: {type_text(np.asarray(array), flexible)}" for name, array in inputs.items()
    )
    return f'#[version = "0.0.5"]\ndef @main({parameters}) {{\n  {body}\n}}\n'


def convert(text, weights=None, **options):
    """The Model of a whole text. `weights` binds parameters by name, and constants as `arr_N`."""
    diagnostics = Diagnostics()
    with tempfile.TemporaryDirectory() as folder:
        source, archive = Path(folder, "model.relay"), Path(folder, "weights.npz")
        source.write_text(text, encoding="utf-8")
        if weights:
            np.savez(archive, **weights)
        program = read(source, ReadOptions(weights=archive if weights else None), diagnostics)
        b = Builder(diagnostics)
        return Model(b, lower(program, b), **options)


def run(body, *, flexible=(), weights=None, **inputs):
    """`run("add(%x, %w)", x=array, weights={"w": array})`: one array, or a list of them."""
    parameters = {name: w for name, w in (weights or {}).items() if not name.startswith("arr_")}
    model = convert(program_text(body, flexible, **inputs, **parameters), weights)
    return model(*inputs.values())


def check(body, expected, tensors, flexible=()):
    """Compare with `expected` in type, shape and value, with fixed sizes and then flexible ones.

    The inputs are those of `tensors` that `body` mentions.
    """
    inputs = {name: array for name, array in tensors.items() if re.search(rf"%{name}\b", body)}
    has_flexible = any(set(flexible) & set(np.shape(array)) for array in inputs.values())
    for sizes in [(), flexible] if has_flexible else [()]:
        got = run(body, flexible=sizes, **inputs)
        several = isinstance(expected, list)
        for one, want in zip(got, expected, strict=True) if several else [(got, expected)]:
            want = np.asarray(want)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(one, want, rtol=1e-5, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(one, want, strict=True)
