"""The interface between `ir2onnx` and a frontend: read options in, a `Program` out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from irsource.arrays import Array, DType
from irsource.dynamic_dims import DynamicAxis, Size
from irsource.source import Span
from irsource.weights import Weight

# `keep` is for inspection: absent weights stay in the program, marked as absent.
MissingWeights = Literal["error", "inputs", "random", "keep"]
# The first three have values from 0 to 255; the last has no fixed range.
OutputColor = Literal["RGB", "BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"]
# The keys of a dictionary, the categories of a feature, or the labels of a classifier.
Keys = tuple[str, ...] | tuple[int, ...]


def state_output(name: str) -> str:
    """The output that carries the new value of the state `name`."""
    return f"{name}_out"


@dataclass(frozen=True)
class ReadOptions:
    weights: Path | None = None
    missing_weights: MissingWeights = "error"
    input_shape: Mapping[str, tuple[Size, ...]] = field(default_factory=dict)
    function: str | None = None
    outputs: tuple[str, ...] = ()
    partial: bool = False
    cut_inputs: tuple[str, ...] = ()
    # New names for inputs and outputs. The frontends ignore it: `ir2onnx` applies it to a program.
    rename: Mapping[str, str] = field(default_factory=dict)
    free: tuple[str, ...] = ()
    # Whether to make the batch dynamic if the source is a classical model.
    bulk: bool = False
    # Whether a decoder gives the logits of its last position only. `ir2onnx` applies it too.
    last_logits: bool = False


@dataclass(frozen=True)
class Port:
    """An input of the converted model. A size of None is flexible.

    `ranges` holds (lowest, highest or None) for each axis. `enumerated` lists whole shapes;
    entry i of one input goes with entry i of the others. `default_value` fills an optional input.
    With `has_initializer` the ONNX model holds that default, so any runtime may leave it out.
    A `state` named NAME also has the output NAME_out. The kind `weight` marks a missing weight
    that `--missing-weights inputs` turned into an input. `dynamic_axes` are those that
    `--input-shape` named or made dynamic.

    An input of a classical model `is_feature`. A dictionary has an element for each of its `keys`.
    If it `is_strict`, the model fails on a value that is not among its `categories`.
    `examples` has, for some elements of a row, values that the model tells apart.
    """

    name: str
    dtype: DType
    shape: tuple[int | None, ...]
    kind: Literal["tensor", "image", "pixel_buffer", "state", "weight"] = "tensor"
    default_shape: tuple[int, ...] | None = None
    ranges: tuple[tuple[int, int | None], ...] | None = None
    enumerated: tuple[tuple[int, ...], ...] | None = None
    default_value: float | None = None
    color: Literal["RGB", "BGR", "BGRA", "GRAYSCALE"] | None = None
    description: str = ""
    dynamic_axes: tuple[DynamicAxis, ...] = ()
    has_initializer: bool = False
    is_feature: bool = False
    is_strict: bool = False
    keys: Keys = field(default=(), repr=False)
    categories: Keys = field(default=(), repr=False)
    examples: Mapping[int, Array] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def key_positions(self) -> dict[str, int]:
        """The element for each key of a dictionary. An integer key is here as text, as in JSON."""
        return {str(key): position for position, key in enumerate(self.keys)}


@dataclass(frozen=True)
class Interface:
    """`outputs` includes the state outputs. `about` is free text: author, licence and so on."""

    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]
    labels: tuple[str, ...] | tuple[int, ...] = ()
    output_descriptions: Mapping[str, str] = field(default_factory=dict)
    about: Mapping[str, str] = field(default_factory=dict)
    # The outputs that are images.
    output_colors: Mapping[str, OutputColor] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """One tensor that a statement defines. The lowering and the interpreter use the same `name`."""

    name: str
    op: str
    span: Span


@dataclass(frozen=True)
class DeclaredValue:
    """One result of a statement. `dtype` and `shape` are None where the source does not say."""

    site: Site
    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True)
class StoredWeight:
    """`compression` is empty, or a description such as `6-bit palette`."""

    name: str
    weight: Weight
    compression: str = ""


# Called with each tensor of the top-level statements, in order, as the interpreter computes it.
# If it returns an array, later statements use that array instead of the tensor.
Observer = Callable[[Site, Array], Array | None]


class Program(Protocol):
    """One function of a source, with its weights bound and the read options applied."""

    @property
    def format(self) -> Literal["mil", "relay"]: ...

    @property
    def model_type(self) -> str:
        """What users call such a model, such as `Core ML NeuralNetwork`."""

    @property
    def function(self) -> str: ...

    @property
    def functions(self) -> tuple[str, ...]:
        """Every function that `--function` could choose."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that were read or will be, so that no output overwrites one."""

    @property
    def interface(self) -> Interface: ...

    def sites(self) -> list[Site]:
        """Every operator that the outputs depend on, nested blocks included, in order."""

    def declared_values(self) -> list[DeclaredValue]:
        """Every result of every statement, constants and nested blocks included, in order."""

    def stored_weights(self) -> list[StoredWeight]:
        """The tensors stored outside the text, including absent ones, under unique names."""
