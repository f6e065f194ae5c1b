"""The options that the command line and the Python functions share, checked in one place."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, get_args

from irsource.dynamic_dims import Size, parse_shape
from irsource.errors import Diagnostics, SourceError, suggest
from onnxgen.options import Calibrate, CompileOptions, IoPrecision, Precision, Quantize, Target

if TYPE_CHECKING:
    from irsource.frontend import ReadOptions

PathLike: TypeAlias = str | os.PathLike[str]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None] | str]
Names: TypeAlias = Sequence[str] | str | None
Limit: TypeAlias = float | Mapping[str, float] | None
MissingWeights = Literal["error", "inputs", "random"]
Provider = Literal["cpu", "cuda", "coreml", "reference"]
Record = TypeVar("Record", "ReadOptions", CompileOptions)

EVERY_OUTPUT = "*"


class ReadKeywords(TypedDict, total=False):
    """The keywords that say how to read a source. Each is a field of `ReadOptions`."""

    weights: PathLike | None
    missing_weights: MissingWeights
    input_shape: InputShapes | None
    free: Names
    function: Names
    outputs: Names
    partial: bool
    cut_inputs: Names
    last_logits: bool


class InspectKeywords(ReadKeywords, total=False):
    expand_weights: bool


class Keywords(InspectKeywords, total=False):
    """All keywords of a function that takes a source. From `target` on, `CompileOptions`."""

    rename: Mapping[str, str] | None
    target: Target | None
    precision: Precision | None
    io_precision: IoPrecision
    opset: int | None
    quantize: Quantize | None
    optimize: bool
    split_states: bool
    calibrate: PathLike | Iterable[Mapping[str, object]] | None


class ConvertKeywords(Keywords, total=False):
    """With the accuracy budget. In `verify`, `min_snr` is the bar of the check instead."""

    min_snr: float | None


class VerifyKeywords(Keywords, total=False):
    inputs: PathLike | Mapping[str, object] | None
    expected: PathLike | Mapping[str, object] | None
    provider: Provider
    rtol: Limit
    atol: Limit
    min_snr: Limit
    junit: PathLike | None
    html: PathLike | None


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


def _names(given: Any, keyword: str) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given
    _check_type(keyword, names, Iterable, "a name, or a list of names")
    return tuple(dict.fromkeys(filter(None, (str(name).strip() for name in names))))


def _shapes(given: Any, keyword: str) -> dict[str, tuple[Size, ...]]:
    _check_type(keyword, given, Mapping, "a mapping from names to shapes")
    return {str(name): parse_shape(name, shape) for name, shape in given.items()}


def _new_names(given: Any, keyword: str) -> dict[str, str]:
    _check_type(keyword, given, Mapping, "a mapping from old names to new ones")
    for name in *given, *given.values():
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise SourceError(
                f"{name!r:.80} cannot be the name of an input or output",
                hint="write --rename OLD=NEW, with names of printable characters",
            )
    return {old.strip(): new.strip() for old, new in given.items()}


def _samples(given: Any, keyword: str) -> Calibrate:
    if isinstance(given, str | os.PathLike):
        return as_path(given, keyword)
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise SourceError(
            f"`{keyword}` must be a folder, or an iterable of samples, "
            f"but is of the type {type(given).__name__}",
            hint="each sample is a mapping from input names to arrays",
        )
    return given


# The keywords that users may write in more than one way, each with its parser.
_PARSERS: dict[str, Callable[[Any, str], object]] = {
    "weights": as_path,
    "calibrate": _samples,
    "input_shape": _shapes,
    "free": _names,
    "outputs": _names,
    "cut_inputs": _names,
    "rename": _new_names,
}


def _record(kind: type[Record], keywords: dict[str, Any]) -> Record:
    """Build a record of options from the keywords that are its fields, and remove those."""
    values: dict[str, Any] = {}
    for option in fields(kind):
        value = keywords.pop(option.name, option.default)
        if isinstance(option.default, bool):
            _check_type(option.name, value, bool, "True or False")
        if value is not None and value is not option.default:
            parse = _PARSERS.get(option.name)
            values[option.name] = parse(value, option.name) if parse else value
    return kind(**values)


def _check_calibration(options: CompileOptions) -> None:
    if options.min_snr is not None and options.calibrate is None:
        raise SourceError(
            "--min-snr needs samples to measure the accuracy on", hint="add --calibrate FOLDER"
        )
    if options.calibrate is not None and not options.is_lossy:
        raise SourceError(
            "--calibrate has nothing to do, since the conversion is exact",
            hint="add --quantize int8 or --precision fp16",
        )


def _changed(record: ReadOptions | CompileOptions) -> list[str]:
    default = type(record)()
    return [name for name, value in vars(record).items() if value != getattr(default, name)]


@dataclass(frozen=True)
class Settings:
    """The flags of every command that takes a source, or the keywords of a Python function.

    No `functions` stands for the source's default one. Unless the user `chose_target`, a model is
    made for the provider that will run it.
    """

    read: ReadOptions
    compile: CompileOptions
    functions: tuple[str, ...]
    chose_target: bool

    @classmethod
    def of(cls, keywords: Mapping[str, Any], allowed: type = Keywords) -> Settings:
        from irsource.frontend import ReadOptions

        if unknown := sorted(keywords.keys() - allowed.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        rest = dict(keywords)
        _check_choice("missing_weights", rest.get("missing_weights", "error"), MissingWeights)
        functions = _names(rest.pop("function", None) or (), "function")
        read, compile = _record(ReadOptions, rest), _record(CompileOptions, rest)
        assert not rest, f"{list(rest)} would be ignored, since no record of options has it"
        _check_calibration(compile)
        return cls(read, compile, functions, keywords.get("target") is not None)

    def read_options(self) -> ReadOptions:
        """The options for reading the one function that was asked for."""
        if self.read.weights and not self.read.weights.exists():
            raise SourceError(
                f"the weights {self.read.weights} do not exist", hint="check the path"
            )
        function = next(iter(self.functions), None)
        if self.functions[1:]:
            raise SourceError(
                "only `convert` and `ir2onnx.load` take several functions",
                hint=f"take one at a time, as in --function {function}",
            )
        return replace(self.read, function=function)

    def compile_options(self, provider: Provider = "reference") -> CompileOptions:
        if self.chose_target or provider == "reference":
            return self.compile
        return replace(self.compile, target=provider)

    def given(self) -> dict[str, Any]:
        """The keywords that would make these settings, without those at their default."""
        records = self.read, self.compile
        keywords = {name: getattr(each, name) for each in records for name in _changed(each)}
        keywords |= {"function": self.functions} if self.functions else {}
        return keywords | ({"target": self.compile.target} if self.chose_target else {})

    def true_half(self, diagnostics: Diagnostics) -> bool:
        """Whether the interpreter rounds to fp16 where the source does. It has no other choice."""
        compiling = vars(self.compile).keys() - {"precision"}
        idle = [flag_of(name) for name in self.given() if name in compiling]
        if idle := idle + ["--precision fp16"] * (self.compile.precision == "fp16"):
            diagnostics.warn(f"the reference interpreter ignores {', '.join(idle)}")
        return self.compile.precision == "source"

    def refuse_for_onnx(self, path: Path, other_flags: Sequence[str] = ()) -> None:
        own = [flag_of(name) for name in self.given() if name != "input_shape"]
        if flags := [*own, *other_flags]:
            raise SourceError(
                f"{path} is already converted, so {', '.join(flags)} cannot apply",
                hint="give the source instead, or leave that out",
            )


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
