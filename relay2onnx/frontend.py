"""The Relay frontend, as `ir2onnx` sees it."""

from irsource.frontend import Site
from onnxgen.frontend import Frontend, Interpreter
from relay2onnx import lower
from relay2onnx.program import Program
from relay2onnx.read import read


def _interpreter() -> Interpreter[Program]:
    from relay2onnx import reference

    return reference


def _rounded_scale(program: Program) -> Site | None:
    call = program.rounded_scale
    return next(site for site in program.sites() if site.span == call.span) if call else None


FRONTEND = Frontend(read, lambda: lower, _interpreter, rounded_scale=_rounded_scale)
