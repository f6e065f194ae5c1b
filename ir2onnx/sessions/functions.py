"""The functions of one model, such as `prefill` and `infer`, running on one set of states."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ir2onnx.options import SessionOptions, Settings
from ir2onnx.sessions.runner import Runner, open_runner
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, suggest


class Functions:
    """Opens each function when it is first asked for. A state stays with its last writer."""

    def __init__(
        self, first: Runner, names: Sequence[str], open_other: Callable[[str, Diagnostics], Runner]
    ) -> None:
        self.first = first
        self._names = names
        self._open_other = open_other
        self._runners = {first.function: first}
        self._holders: dict[str, Runner] = {}

    def runner(self, name: str, diagnostics: Diagnostics) -> Runner:
        if name not in self._runners:
            if name not in self._names:
                alone = "convert or load it with all the functions that you need, as in "
                raise SourceError(
                    f"the model has no function `{name}`",
                    hint=suggest(name, self._names, "functions")
                    if self._names
                    else alone + f"--function {self.first.function or 'main'},{name}",
                )
            self._runners[name] = self._open_other(name, diagnostics)
        return self._runners[name]

    def run(
        self, runner: Runner, given: Mapping[str, object], diagnostics: Diagnostics
    ) -> dict[str, Array]:
        names = [port.name for port in runner.states]
        carried: dict[str, Array] = {}
        for holder in self._runners.values():
            held = [name for name in names if self._holders.get(name) is holder]
            if held and holder is not runner:
                carried |= holder.hand_over(held, runner)
        outputs = runner.run(given, diagnostics, carried)
        self._holders |= dict.fromkeys(names, runner)
        return outputs

    def state(self, runner: Runner) -> dict[str, Array]:
        holders = {port.name: self._holders.get(port.name, runner) for port in runner.states}
        held = {id(holder): holder for holder in holders.values()}
        states = {key: holder.state() for key, holder in held.items()}
        return {name: states[id(holder)][name] for name, holder in holders.items()}

    def reset(self) -> None:
        self._holders.clear()
        for runner in self._runners.values():
            runner.reset()

    def release(self) -> None:
        """Windows cannot delete a file that a session still maps."""
        for runner in self._runners.values():
            del runner.engine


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
