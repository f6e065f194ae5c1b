"""Finds what `relay.build` left beside a text or its parameter file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from irsource.errors import SourceError
from irsource.frontend import MissingWeights
from irsource.text.decoding import read_text
from irsource.weights import Weight
from relay2onnx.mlf.binding import bind_compiled
from relay2onnx.mlf.generated_c import read_generated_c
from relay2onnx.mlf.kernels import CannotBind, CompiledModel, read_graph
from relay2onnx.program import Block, Tensor
from relay2onnx.text.modules import Module
from relay2onnx.text.syntax import Function
from relay2onnx.weights.names import match_names, unnumbered
from relay2onnx.weights.parameters import parameter_names, printed_before

# The names that the build gives weights, and those that it hands to another code generator.
_RENAMED = re.compile(r"p\d++|tvmgen_\w+_const_\d++")
# Targets whose passes reorder a convolution's weights and keep the operator's name.
_REPACKING_TARGET = re.compile(r"arm_cpu|mali|bifrost|adreno|hexagon|intel_graphics")
_MOST_FILES = 100


@dataclass
class Build:
    """What the files of one `relay.build` say about a module's weights.

    `inputs` names the compiled model's inputs, if the files do. `failure` is why nothing binds.

    `weights` holds those of the parameter file that still have their own names.
    """

    weights: Mapping[str, Weight]
    inputs: tuple[str, ...] | None = None
    model: CompiledModel | None = None
    may_repack: bool = False
    failure: str = "there is no graph JSON or generated C to find them by"

    def ports(
        self, module: Module, function: Function, missing: MissingWeights
    ) -> dict[str, str] | None:
        """The parameter for each input of the compiled model. The other parameters are weights."""
        names = parameter_names(function)
        ports = self._input_names(names, printed_before(module, function))
        if ports is None and len(names) > 1 and not self.weights and missing == "error":
            raise SourceError(
                "TVM renamed or compiled in this model's weights when it built it, and the files "
                "do not show which of these parameters they were",
                function.span,
                hint=self.explain()[1],
            )
        return ports

    def _input_names(self, parameters: list[str], taken: Collection[str]) -> dict[str, str] | None:
        """Match the compiled model's inputs to the parameters.

        In C, each character that an identifier cannot have becomes `_`.
        """
        if self.inputs is None:
            return None
        found = {key: name for name, key in match_names(parameters, self.inputs, taken).items()}
        candidates = {p: (p, p.removeprefix("v"), unnumbered(p, taken)) for p in parameters}
        for name in self.inputs:
            fitting = [p for p in parameters if name in map(_identifier, candidates[p])]
            if name not in found and len(fitting) == 1:
                found[name] = fitting[0]
        return found if found.keys() == set(self.inputs) else None

    def explain(self) -> tuple[str, str]:
        """Why weights are absent, and the next step."""
        return (
            f"as TVM renamed or folded them when it built the model, and {self.failure}",
            "give the original weights with --weights, by the names in the text (constant N is "
            "`arr_N`); the model that TVM imported, such as a .tflite or .onnx file, holds them. "
            "Or pass --missing-weights random or --missing-weights inputs",
        )

    def bind(
        self, block: Block, results: list[Tensor], ports: Mapping[str, str], is_part: bool
    ) -> Block:
        """Return `block` with all its weights bound, or unchanged if they cannot be.

        The kernels compute the function's `results`. `is_part` means that the block is cut at inner
        values, which must keep their meaning.
        """
        if self.weights:
            self.failure = "the weight file lacks the originals"
        if self.model is None or self.weights:
            return block
        whole = replace(block, results=tuple(results))
        try:
            bound = bind_compiled(whole, self.model, ports, self.may_repack, may_fold=not is_part)
        except CannotBind as failure:
            self.failure = str(failure)
            return block
        return replace(bound, results=block.results)


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def find_build(text: Path, parameters: Path | None, weights: Mapping[str, Weight]) -> Build | None:
    """Read the files that `relay.build` left, if there are any.

    The text lies in a Model Library Format tree, or the parameters beside their graph JSON.
    """
    renamed = {name: weight for name, weight in weights.items() if _RENAMED.fullmatch(name)}
    root = text.parent.parent if text.parent.name == "src" else text.parent
    if not ((root / "metadata.json").is_file() and (root / "parameters").is_dir()):
        if parameters is None or not renamed or len(renamed) < len(weights):
            return None
        graphs = [_text(file) for file in _files(parameters.parent, "*.json", parameters.stem)]
        graphs = [graph for graph in graphs if '"arg_nodes"' in graph]
        return (
            _read(Build({}), lambda: read_graph(graphs[0], renamed)) if len(graphs) == 1 else None
        )

    about = _text(root / "metadata.json")
    named = {name: weight for name, weight in weights.items() if name not in renamed}
    build = Build(named, _listed_inputs(about, text.stem))
    graph_files = _files(root, "*-config/graph/*", text.stem)
    code = (
        ""
        if graph_files
        else "\n".join(map(_text, _files(root, "codegen/host/src/*.c", text.stem)))
    )
    build.may_repack = bool(_REPACKING_TARGET.search(about) or _REPACKING_TARGET.search(code))
    if len(graph_files) == 1:
        return _read(build, lambda: read_graph(_text(graph_files[0]), weights))
    return _read(build, lambda: read_generated_c(code)) if code else build


def _read(build: Build, read: Callable[[], CompiledModel]) -> Build:
    try:
        build.model = read()
    except CannotBind as failure:
        build.failure = str(failure)
    else:
        build.inputs = tuple(name for name in build.model.inputs if not _RENAMED.fullmatch(name))
    return build


def _files(folder: Path, pattern: str, module: str) -> list[Path]:
    """The files of one module, where an archive holds several: NAME.graph, NAME_lib0.c."""
    files = sorted(file for file in islice(folder.glob(pattern), _MOST_FILES) if file.is_file())
    own = re.compile(rf"{re.escape(module)}(?:_lib\d++)?")
    return [file for file in files if own.fullmatch(file.stem)] or files


def _text(path: Path) -> str:
    """The text of a file, or "" if it cannot be read, since these files are optional."""
    with suppress(SourceError):
        return read_text(path, str(path))
    return ""


def _listed_inputs(about: str, module: str) -> tuple[str, ...] | None:
    """The names of the model's inputs, which metadata.json lists from TVM 0.10 on."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        main = json.loads(about)["modules"][module]["memory"]["functions"]["main"][0]
        return tuple(map(str, main["inputs"]))
    return None
