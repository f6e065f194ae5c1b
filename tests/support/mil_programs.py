"""Write a small MIL program, convert it and run it in ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from mil2onnx.lower import lower
from mil2onnx.read import read
from onnxgen.building.builder import Builder
from tests.support.graphs import Model


def element_of(array):
    return "string" if array.dtype.kind == "U" else array.dtype.name.replace("float", "fp")


def type_of(array, flexible=(), element=None):
    """Sizes listed in `flexible` are written as `?`."""
    array = np.asarray(array)
    sizes = ", ".join("?" if size in flexible else str(size) for size in array.shape)
    return f"tensor<{element or element_of(array)}, [{sizes}]>"


def literal(value, element=None):
    """MIL text for a constant. Python's numbers become int32 and fp32."""
    array = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
    return f"{type_of(array, element=element)}({_as_text(array.tolist())})"


def _as_text(item):
    if isinstance(item, list):
        return f"[{', '.join(map(_as_text, item))}]"
    if isinstance(item, str):
        return f'"{item}"'
    return item.hex() if isinstance(item, float) else str(item).lower()


def program(statements, inputs, outputs="y", opset=18, flexible=()):
    """`inputs` maps each name to an example array, or to the text of its type."""
    parameters = ", ".join(
        f"{example if isinstance(example, str) else type_of(example, flexible)} {name}"
        for name, example in inputs.items()
    )
    header = f"program(1.3)\n{{\nfunc main<ios{opset}>({parameters}) {{"
    return f"{header}\n{statements}\n}} -> ({outputs});\n}}\n"


def convert(text, read_options=None, **options):
    """The Model for a whole MIL text. `options` are those of CompileOptions."""
    diagnostics = Diagnostics()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mil")
        path.write_text(text, encoding="utf-8")
        source = read(path, read_options or ReadOptions(), diagnostics)
        b = Builder(diagnostics)
        return Model(b, lower(source, b), **options)


def operator(name, inputs, results, *, opset=18, flexible=(), options=None, **constants):
    """A Model of one statement; call it with the arrays of `inputs`, in order.

    `inputs` maps arguments to example arrays, or to tuples of them for a variadic one. `results`
    is an example array, or a list of them, and gives the declared types; with `flexible`, all
    their sizes are `?`. A constant is a value for `literal`, or bytes of MIL text.
    """
    parameters, arguments = {}, []
    for argument, given in inputs.items():
        members = given if isinstance(given, tuple) else (given,)
        names = [f"in{len(parameters) + index}" for index in range(len(members))]
        parameters |= dict(zip(names, members, strict=True))
        arguments.append(f"{argument} = " + (f"({', '.join(names)})" if names[1:] else names[0]))
    for argument, value in constants.items():
        arguments.append(
            f"{argument} = {value.decode() if isinstance(value, bytes) else literal(value)}"
        )
    examples = results if isinstance(results, list) else [results]
    declared = ", ".join(
        f"{type_of(example, np.shape(example) if flexible else ())} y{index}"
        for index, example in enumerate(examples)
    )
    outputs = ", ".join(f"y{index}" for index in range(len(examples)))
    statement = f"{declared} = {name}({', '.join(arguments)});"
    return convert(program(statement, parameters, outputs, opset, flexible), **options or {})


def check(name, inputs, expected, *, tolerance=1e-5, **settings):
    """Assert that one operator gives `expected`. `settings` are those of `operator`."""
    model = operator(name, inputs, expected, **settings)
    groups = (given if isinstance(given, tuple) else (given,) for given in inputs.values())
    results = model(*(array for group in groups for array in group))
    listed = [r if isinstance(r, list) else [r] for r in (results, expected)]
    for got, want in zip(*listed, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    return model
