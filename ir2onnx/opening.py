"""Opens a source or an ONNX file to run it. A source is converted into a temporary folder first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ir2onnx.options import SessionOptions, Settings
from ir2onnx.progress import Progress, silent
from ir2onnx.sessions.feeds import with_static_shapes
from ir2onnx.sessions.functions import Functions
from ir2onnx.sessions.runner import Runner, onnx_runner, reference_runner
from ir2onnx.sources.frontends import OpenSource, read_located
from ir2onnx.sources.locate import locate
from irsource.errors import Diagnostics, SourceError
from onnxgen.options import CompileOptions


@contextmanager
def converted_runner(
    source: OpenSource,
    build: CompileOptions,
    options: SessionOptions,
    diagnostics: Diagnostics,
    progress: Progress = silent,
) -> Iterator[Runner]:
    """Convert into a temporary folder, which stays while ONNX Runtime maps the weights in it."""
    from ir2onnx.conversion import convert_source
    from ir2onnx.sessions.providers import require_provider

    require_provider(options.provider)
    with TemporaryDirectory(prefix="ir2onnx-", ignore_cleanup_errors=True) as scratch:
        model = Path(scratch, "model.onnx")
        conversion = convert_source(source, build, model, diagnostics, progress, sync=False)
        progress("loading")
        runner = onnx_runner(model, options, diagnostics, source)
        runner.decisions = conversion.decisions
        try:
            yield runner
        finally:
            # Windows cannot delete a file that a session still maps.
            del runner.engine


@contextmanager
def open_runner(
    path: Path,
    settings: Settings,
    options: SessionOptions,
    diagnostics: Diagnostics,
    progress: Progress = silent,
    bulk: bool = False,
) -> Iterator[Runner]:
    """`path` is a source or an ONNX file. In `bulk`, a classical source gets a dynamic batch."""
    with ExitStack() as cleanup:
        progress("reading")
        located = locate(path, cleanup)
        if located.format == "onnx" and options.provider != "reference":
            settings.refuse_for_onnx(path)
            runner = onnx_runner(located.path, options, diagnostics)
            runner.interface = with_static_shapes(runner.interface, settings.read.input_shape)
            yield runner
            return
        source = read_located(
            path, located, replace(settings.read_options(), bulk=bulk), diagnostics
        )
        if options.provider == "reference":
            yield reference_runner(source, true_half=settings.true_half(diagnostics))
        else:
            build = settings.compile_options(options.provider)
            yield cleanup.enter_context(
                converted_runner(source, build, options, diagnostics, progress)
            )


@contextmanager
def open_functions(
    path: Path, settings: Settings, options: SessionOptions, diagnostics: Diagnostics
) -> Iterator[Functions]:
    """`path` is a source, or an ONNX file that may have been written together with others."""
    with ExitStack() as cleanup:

        def opened(path: Path, settings: Settings, diagnostics: Diagnostics) -> Runner:
            return cleanup.enter_context(open_runner(path, settings, options, diagnostics))

        names = settings.functions
        if names[1:] and options.provider == "reference":
            each = {
                name: opened(path, replace(settings, functions=(name,)), diagnostics)
                for name in names
            }
            yield Functions(each[names[0]], names, lambda name, _: each[name])
            return
        if names[1:]:
            scratch = TemporaryDirectory(prefix="ir2onnx-", ignore_cleanup_errors=True)
            model = Path(cleanup.enter_context(scratch), "model.onnx")
            _convert(path, model, settings, options, diagnostics)
            path, settings = model, Settings.of({})
        first = opened(path, settings, diagnostics)

        def sibling(name: str, diagnostics: Diagnostics) -> Runner:
            assert first.model
            file = first.model.with_name(first.siblings[name])
            if not file.is_file():
                raise SourceError(
                    f"the function `{name}` is in {file}, which is missing",
                    hint="keep the files of one conversion in one folder, under their names",
                )
            runner = opened(file, Settings.of({}), diagnostics)
            if (runner.function, runner.siblings, runner.group) != (
                name,
                first.siblings,
                first.group,
            ):
                raise SourceError(
                    f"{file} was not converted together with {first.model}",
                    hint="if it was converted again since, load it again; "
                    "otherwise convert the functions again, in one command",
                )
            return runner

        functions = Functions(first, list(first.siblings), sibling)
        if names[1:]:
            cleanup.callback(functions.release)
        yield functions


def _convert(
    source: Path, model: Path, settings: Settings, options: SessionOptions, diagnostics: Diagnostics
) -> None:
    from ir2onnx.conversion import convert_path
    from ir2onnx.sessions.providers import require_provider

    require_provider(options.provider)
    build = settings.compile_options(options.provider)
    convert_path(source, model, replace(settings, compile=build, chose_target=True), diagnostics)
