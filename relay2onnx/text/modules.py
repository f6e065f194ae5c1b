"""Finds the module in a text that may also hold prose, log lines and earlier modules."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from irsource.errors import Diagnostics, SourceError
from irsource.source import Source, Span
from irsource.text.cursor import Cursor, CutOff
from relay2onnx.object_graph import scan_graph
from relay2onnx.text.metadata import Metadata
from relay2onnx.text.parser import GLOBAL, Parser
from relay2onnx.text.syntax import Function, Refused, Variable

_DEFINITION = r"def\s++@[\w.:/-]++\s*+[(\[]"
_COMMON = (
    r'#\[version\s*+=\s*+"(?P<header>[\d.]++)"\]|(?<![\w.%])v(?P<old_header>0\.0\.[1-4])(?![\w.])'
    r"|(?P<metadata>(?:#\[metadata\]|METADATA:|/\* ?meta data ?\*/)\s*+(?=\{|\Z))"
)
_MODULE_ITEM = re.compile(
    rf"{_COMMON}|(?P<code>\b{_DEFINITION})"
    r"|\btype\s++\w++\s*+(?:\[[\w, ]*+\]\s*+)?\{(?P<constructors>[^{}]*+)\}"
)
_BARE_ITEM = re.compile(
    rf"{_COMMON}|(?P<code>\bfn\s*+\(\s*+[%)]|\bfree_var\s++%|(?P<weak>%\d++ = |\blet %))"
)
_ANY_DEFINITION = re.compile(_DEFINITION)
_CONSTRUCTOR = re.compile(r"(\w++)(?:\((?:[^()]|\([^()]*+\))*+\))?")
_EXPRESSION_START = re.compile(r"[a-z][\w.]*+\(|\(|meta\[|-?\d++[fi\s]")


@dataclass
class Module:
    """A parsed Relay module.

    `variables` lists the declared ones in the printer's order; a bare function is `main`.

    `is_saved` means that it comes from JSON, which has every attribute and every digit.
    """

    span: Span
    version: str = ""
    functions: dict[str, Function | Refused] = field(default_factory=dict)
    metadata: Metadata | None = None
    variables: list[Variable] = field(default_factory=list)
    is_cut_off: bool = False
    is_saved: bool = False


def parse_module(source: Source, partial: bool, diagnostics: Diagnostics) -> Module:
    # `#` starts a note, unless the module itself follows one, as in `## after fusion: def @main`.
    for hash_comments in (True, False):
        finder = _Finder(source, partial, diagnostics, hash_comments)
        finder.scan()
        if modules := [module for module in finder.modules if module.functions]:
            break
    else:
        raise finder.false_start or SourceError(
            f"{source.name} holds no Relay function",
            hint="Relay text has `def @main(...)`, `fn (...)` or `free_var`; check that this is "
            "the right file, and that all of it was copied",
        )
    module = modules[-1]
    if count := len(modules) - 1 + finder.repeats:
        diagnostics.warn(
            f"the text holds {count + 1} modules; the last one is converted",
            module.span,
            hint="to convert another, save it in a file of its own",
        )
    if cut := finder.parser.cut_off:
        module.is_cut_off = True
        message = "the text is cut off, so its last whole statement is the result"
        diagnostics.warn(message, cut.diagnostics[0].span)
    return module


class _Finder:
    """Collects runs of definitions. Runs with prose between are one module if no name repeats."""

    def __init__(
        self, source: Source, partial: bool, diagnostics: Diagnostics, hash_comments: bool
    ) -> None:
        self._cursor = Cursor(source, hash_comments=hash_comments)
        self._partial = partial
        self._diagnostics = diagnostics
        self._bare = not _ANY_DEFINITION.search(source.text)
        self._run = Module(Span(source, 0, 0))
        self.parser = Parser(self._cursor, partial)
        self.modules: list[Module] = []
        self.repeats = 0
        self.false_start: SourceError | None = None

    def scan(self) -> None:
        cursor = self._cursor
        pattern = _BARE_ITEM if self._bare else _MODULE_ITEM
        offset = 0
        while item := pattern.search(cursor.text, offset):
            cursor.advance_to(offset)
            if item.start() < cursor.pos and not item["metadata"]:  # It lies in a comment.
                offset = cursor.pos
                continue
            if item.start() > cursor.pos and self._run.functions:
                self._end_run()
            offset = max(self._item(item), item.end())
        self._end_run()

    def _item(self, item: re.Match[str]) -> int:
        """Read one thing, and return where it ends."""
        cursor = self._cursor
        if version := item["header"] or item["old_header"]:
            self._end_run()
            self._run.version = version
            cursor.advance_to(item.end())
            if not (self._bare and _EXPRESSION_START.match(cursor.text, cursor.pos)):
                return item.end()
            self._expression(certain=False)
        elif item["metadata"]:
            return self._metadata(item.end())
        elif not item["code"]:
            self.parser.constructors.update(_CONSTRUCTOR.findall(item["constructors"]))
            return item.end()
        else:
            cursor.advance_to(item.start())
            if self._bare:
                self._expression(certain=not item["weak"])
            else:
                self._definition()
        return cursor.last_end

    def _metadata(self, start: int) -> int:
        self._end_run()
        try:
            graph, end = scan_graph(self._cursor.source, start)
        except CutOff as cut:
            if not self._partial:
                raise
            span = cut.diagnostics[0].span
            self._diagnostics.warn("the metadata section is cut off, and is ignored", span)
            return len(self._cursor.text)
        if self.modules:
            self.modules[-1].metadata = Metadata(graph)
        return end

    def _expression(self, certain: bool) -> None:
        start = self._cursor.pos
        try:
            self._add("main", self.parser.bare_expression(), start)
        except SourceError:
            if certain or not (self.modules or self._run.functions):
                raise

    def _definition(self) -> None:
        cursor, start = self._cursor, self._cursor.pos
        cursor.expect("def")
        name = cursor.require(GLOBAL, "a name")[1]
        span = cursor.span_from(start)
        parameters = None
        try:
            parameters = self.parser.signature()
            self._add(name, self.parser.definition(parameters, span), start)
        except CutOff as cut:
            self._add(name, Refused(cut), start)
            cursor.advance_to(len(cursor.text))
        except SourceError as error:
            self.false_start = self.false_start or error
            # Prose may mention `def @main(...)`, but it does not go on to list parameters.
            if parameters is not None or "%" in cursor.text[start : cursor.pos]:
                self._add(name, Refused(error), start)

    def _add(self, name: str, function: Function | Refused, start: int) -> None:
        run = self._run
        if name == "main" and name in run.functions:
            self.repeats += 1
            run.variables = []
        if not run.functions or name == "main":
            run.span = Span(self._cursor.source, start, start + 1)
        run.functions[name] = function
        run.variables += self.parser.scopes.declared
        self.parser.scopes.declared = []

    def _end_run(self) -> None:
        run, self._run = self._run, Module(self._run.span)
        if not run.functions:
            return
        last = self.modules[-1] if self.modules else None
        if last and not (run.version or last.metadata or last.functions.keys() & run.functions):
            last.functions |= run.functions
            last.variables += run.variables
        else:
            self.modules.append(run)
