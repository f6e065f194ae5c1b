"""The options that the command line and the Python functions share, checked in one place."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from irsource.dynamic_dims import Size, parse_shape
from irsource.errors import Diagnostics, SourceError, suggest
from onnxgen.options import CompileOptions, IoPrecision, Precision, Quantize, Target

if TYPE_CHECKING:
    from irsource.frontend import ReadOptions

PathLike: TypeAlias = str | os.PathLike[str]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None] | str]
Limit: TypeAlias = float | Mapping[str, float] | None
MissingWeights = Literal["error", "inputs", "random"]
Provider = Literal["cpu", "cuda", "coreml", "reference"]

EVERY_OUTPUT = "*"

_COMPILING = (
    "target",
    "io_precision",
    "opset",
    "quantize",
    "optimize",
    "split_states",
    "expand_weights",
)


def as_path(value: object, name: str) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise SourceError(f"{name} must be a path, but is {value!r:.80}")
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path's raises for an unknown ~user.


def flag_of(keyword: str) -> str:
    return "--no-optimize" if keyword == "optimize" else "--" + keyword.replace("_", "-")


def _check_choice(name: str, value: object, choices: object) -> None:
    known = get_args(choices)
    if not (isinstance(value, str) and value in known):
        raise SourceError(
            f"`{name}` cannot be {value!r:.80}", hint=suggest(str(value), known, "choices")
        )


def _check_type(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise SourceError(f"`{name}` must be {wanted}, but is {value!r:.80}")


def _names(keyword: str, given: Sequence[str] | str | None) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given or ()
    _check_type(keyword, names, Iterable, "a list of names")
    return tuple(dict.fromkeys(filter(None, (str(name).strip() for name in names))))


@dataclass(frozen=True)
class Settings:
    """The flags of every command that takes a source, under their Python names."""

    weights: PathLike | None = None
    missing_weights: MissingWeights = "error"
    input_shape: InputShapes | None = None
    function: str | Sequence[str] | None = None
    outputs: Sequence[str] | str | None = None
    partial: bool = False
    target: Target | None = None
    precision: Precision | None = None
    io_precision: IoPrecision = "source"
    opset: int | None = None
    quantize: Quantize | None = None
    optimize: bool = True
    split_states: bool = False
    expand_weights: bool = False
    cut_inputs: Sequence[str] | str | None = None

    def __post_init__(self) -> None:
        _check_choice("missing_weights", self.missing_weights, MissingWeights)
        is_list = isinstance(self.function, list | tuple)
        for name in self.function or () if is_list else filter(None, [self.function]):
            _check_type("function", name, str, "a name, or a list of names")
        _check_type("split_states", self.split_states, bool, "True or False")
        _check_type("partial", self.partial, bool, "True or False")
        _check_type("optimize", self.optimize, bool, "True or False")
        _check_type("expand_weights", self.expand_weights, bool, "True or False")
        self.compile_options()

    @property
    def functions(self) -> list[str]:
        """The functions asked for; none stands for the source's default."""
        listed = self.function.split(",") if isinstance(self.function, str) else self.function
        return list(dict.fromkeys(filter(None, map(str.strip, listed or ()))))

    def shapes(self) -> dict[str, tuple[Size, ...]]:
        given = {} if self.input_shape is None else self.input_shape
        _check_type("input_shape", given, Mapping, "a mapping from names to shapes")
        return {str(name): parse_shape(name, shape) for name, shape in given.items()}

    def read_options(self) -> ReadOptions:
        from irsource.frontend import ReadOptions

        outputs, cut = _names("outputs", self.outputs), _names("cut_inputs", self.cut_inputs)
        weights = None if self.weights is None else as_path(self.weights, "weights")
        if weights and not weights.exists():
            raise SourceError(f"the weights {weights} do not exist", hint="check the path")
        function = next(iter(self.functions), None)
        if self.functions[1:]:
            raise SourceError(
                "only `convert` and `ir2onnx.load` take several functions",
                hint=f"take one at a time, as in --function {function}",
            )
        return ReadOptions(
            weights, self.missing_weights, self.shapes(), function, outputs, self.partial, cut
        )

    def compile_options(self, provider: Provider = "reference") -> CompileOptions:
        """Without a target of its own, a model is made for the provider that will run it."""
        default: Target = "portable" if provider == "reference" else provider
        return CompileOptions(
            target=default if self.target is None else self.target,
            precision=self.precision,
            io_precision=self.io_precision,
            opset=self.opset,
            quantize=self.quantize,
            optimize=self.optimize,
            split_states=self.split_states,
            expand_weights=self.expand_weights,
        )

    def true_half(self, diagnostics: Diagnostics) -> bool:
        """Whether the interpreter rounds to fp16 where the source does. It has no other choice."""
        idle = [flag_of(name) for name in self._changed() if name in _COMPILING]
        if idle := idle + ["--precision fp16"] * (self.precision == "fp16"):
            diagnostics.warn(f"the reference interpreter ignores {', '.join(idle)}")
        return self.precision == "source"

    def refuse_for_onnx(self, path: Path) -> None:
        if flags := [flag_of(name) for name in self._changed() if name != "input_shape"]:
            raise SourceError(
                f"{path} is already converted, so {', '.join(flags)} cannot apply",
                hint="give the source instead, or leave that out",
            )

    def _changed(self) -> list[str]:
        return [found.name for found in fields(self) if getattr(self, found.name) != found.default]


@dataclass(frozen=True)
class SessionOptions:
    """`tf32` lets CUDA multiply fp32 at lower precision; `profile` starts a profile's file name.

    With `spinning`, threads stay busy for a while after a run, and would slow a second session.
    """

    provider: Provider = "cpu"
    threads: int | None = None
    tf32: bool = True
    spinning: bool = True
    profile: Path | None = None

    def __post_init__(self) -> None:
        _check_choice("provider", self.provider, Provider)
        if self.threads is not None and (
            type(self.threads) is not int or not 0 < self.threads <= 1024
        ):
            raise SourceError(f"`threads` must be from 1 to 1024, not {self.threads!r}")
