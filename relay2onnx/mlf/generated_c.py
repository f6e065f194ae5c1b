"""Reads the kernels and the constants of an ahead-of-time build from its C, which is never run."""

from __future__ import annotations

import re

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from irsource.frontend import StoredWeight
from irsource.weights import Weight
from relay2onnx.dtypes import DTYPES
from relay2onnx.mlf.kernels import CannotBind, CompiledModel, Kernel

# A constant is named for the operators that come before it: `fused_nn_dense_constant_1`.
_NAME = r"(fused\w*?)_constant(?:_?(\d{1,9}))?(?:_let)?\b"
_CONSTANT = re.compile(rf"\b{_NAME}")
_DECLARATION = re.compile(
    rf"\b(?P<type>float|double|u?int\d\d?_t) (?:__attribute__\S++ \S++ )?(?P<name>{_NAME})"
    r"\[(?P<size>\d{1,12})\]"
)
_VALUES = re.compile(rf"\b(?P<name>{_NAME})(?:\[\d++\])? = \{{(?P<values>[^{{}}]*+)\}}")
_FUNCTION = re.compile(r"^TVM_DLL int32_t (\w++)\([^\n]*\{\r?$", re.MULTILINE)
_BUFFER = r"\bsid_\d++(?:_let)?\b|\b\w+_buffer_var\b"
# With the packed interface, the operands of a call are stored in DLTensors just before it.
_MAIN_STATEMENT = re.compile(
    rf"\.data\) = (?P<operand>{_BUFFER});|if \((?P<kernel>\w++)\((?P<operands>[^\n]*+)"
)


def read_generated_c(text: str) -> CompiledModel:
    starts = list(_FUNCTION.finditer(text))
    ends = [found.start() for found in starts[1:]] + [len(text)]
    bodies = {found[1]: text[found.start() : end] for found, end in zip(starts, ends, strict=False)}
    main = next((body for name, body in bodies.items() if name.endswith("__tvm_main__")), None)
    if main is None:
        raise CannotBind("its code is not C that calls the kernels from `__tvm_main__`")
    constants = _constants(text)
    ports = list(dict.fromkeys(re.findall(r"\b\w+_buffer_var\b", main)))
    held: dict[str, Kernel | str] = {port: port.removesuffix("_buffer_var") for port in ports}
    kernels, pending = [], []
    for statement in _MAIN_STATEMENT.finditer(main):
        if statement["operand"]:
            pending.append(statement["operand"])
        elif buffers := pending or re.findall(_BUFFER, statement["operands"]):
            if statement["kernel"].startswith("TVMBackend"):
                continue
            used = _used_constants(bodies.get(statement["kernel"], ""), constants)
            inputs = tuple(held.get(buffer, buffer) for buffer in buffers[:-1])
            kernels.append(Kernel(statement["kernel"], inputs, used))
            held[buffers[-1]], pending = kernels[-1], []
    return CompiledModel(
        tuple(found for port in ports if isinstance(found := held[port], str)),
        tuple(kernels),
        tuple(found for port in ports if isinstance(found := held[port], Kernel)),
        is_linked=True,
    )


def _used_constants(body: str, constants: dict[str, StoredWeight]) -> tuple[StoredWeight, ...]:
    order = {found[0]: (len(found[1]), int(found[2] or 0)) for found in _CONSTANT.finditer(body)}
    return tuple(
        constants[name] for name in sorted(order, key=order.__getitem__) if name in constants
    )


def _constants(text: str) -> dict[str, StoredWeight]:
    values = {found["name"]: found for found in _VALUES.finditer(text)}
    constants = {}
    for found in _DECLARATION.finditer(text):
        kind = {"float": "float32", "double": "float64"}.get(found["type"], found["type"][:-2])
        if found["name"] in values and kind in DTYPES:
            weight = _array(values[found["name"]], DTYPES[kind], int(found["size"]))
            constants[found["name"]] = StoredWeight(found["name"].removesuffix("_let"), weight)
    return constants


def _array(definition: re.Match[str], dtype: DType, size: int) -> Weight:
    """A lazy weight from a C array.

    TVM writes every number in hexadecimal, so floats are exact.
    """

    def load() -> Array:
        items = definition["values"].replace(",", " ").split()
        try:
            if not all("x" in item or item.lstrip("-") in ("INFINITY", "NAN") for item in items):
                raise ValueError("a number is not hexadecimal")
            if dtype.kind == "f":
                with np.errstate(over="raise"):
                    return np.array([float.fromhex(item) for item in items], dtype).reshape(size)
            return np.array([int(item.rstrip("UL"), 16) for item in items], dtype).reshape(size)
        except (ValueError, ArithmeticError) as error:
            raise SourceError(
                f"cannot read `{definition['name']}` in the generated C: {error}",
                hint="the file was edited or damaged; use the archive as it was exported",
            ) from None

    return Weight(dtype, (size,), load)
