"""The kinds of Core ML model that are refused, why, and what can be done instead."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.errors import SourceError
from mil2onnx.model import Function, Request
from mil2onnx.program import CLASSICAL_OPSET, Block, Constant, Ref, Statement, TensorType, Variable
from mil2onnx.proto.classical_schema import CLASSICAL_MODELS
from mil2onnx.proto.description import by_name
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.records import Record

# Stands for a refused stage, until `--cut-inputs` has shown whether an output needs it.
_UNAVAILABLE = "unavailable stage"
_UNKNOWN = "which ir2onnx does not read", "export the original model to ONNX instead"
_IN_THE_SYSTEM = "whose weights are part of Apple's operating systems and not of the file"
_NEEDS_APPLE = "it runs only on Apple's systems; elsewhere, train a model with a public backbone"
_REASONS = {
    ("VisionFeaturePrint", "AudioFeaturePrint"): (
        f"a feature extractor of Create ML {_IN_THE_SYSTEM}",
        _NEEDS_APPLE,
    ),
    ("SoundAnalysisPreprocessing",): (
        "a feature extractor of Create ML whose code is part of Apple's operating systems",
        _NEEDS_APPLE,
    ),
    ("TextClassifier", "WordTagger", "Gazetteer", "WordEmbedding"): (
        "whose contents only Apple's Natural Language framework can read",
        _NEEDS_APPLE,
    ),
    ("CustomModel",): (
        "whose code is a class of the app and not in the file",
        "that class has to be ported by hand",
    ),
    ("LinkedModel",): (
        "which only names another model's file",
        "convert that .mlmodelc, which lies in the same app",
    ),
    ("SerializedModel",): (
        "whose contents are private to Apple",
        "it runs only on Apple's systems",
    ),
    ("NeuralNetwork", "NeuralNetworkClassifier", "NeuralNetworkRegressor"): (
        "but its model.espresso.net is missing",
        "copy or download the whole folder again",
    ),
    ("NonMaximumSuppression", *CLASSICAL_MODELS): (
        "compiled to a form that ir2onnx cannot read",
        "convert the .mlmodel or .mlpackage instead, if you have it",
    ),
}


def refusal(
    subject: str, kind: str, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> SourceError:
    """The error for a kind of model that is not read.

    `inputs` come from earlier stages, and `outputs` go to later ones.
    """
    reason, hint = next((words for kinds, words in _REASONS.items() if kind in kinds), _UNKNOWN)
    if inputs:
        hint += f"; to convert the stages before it, pass --outputs {','.join(inputs)}"
    if outputs:
        hint += (
            f"; to convert the stages after it, pass --cut-inputs {','.join(outputs)} "
            "and feed them what this stage gives"
        )
    return SourceError(f"{subject} is a Core ML {kind} model, {reason}", hint=hint)


def read_unavailable(
    subject: str, kind: str, description: Record, listing: Listing, request: Request
) -> Function:
    """Refuse a model. With `--cut-inputs`, a stage is refused only if the rest still needs it."""
    inputs = [name for name in by_name(description.input) if name in request.fed]
    outputs = list(by_name(description.output))
    error = refusal(subject, kind, inputs, outputs * request.is_followed)
    if not (request.is_followed and request.cut_inputs):
        raise error
    span, (found,) = listing.write_stage(kind, description), error.diagnostics
    # The stage that reads a name of `--cut-inputs` then declares it as an input.
    names = [name for name in outputs if name not in request.cut_inputs]
    results = tuple(Variable(name, TensorType(), span) for name in names)
    words = {"words": Constant(np.array([found.message, found.hint]), "string")}
    statements = (Statement(_UNAVAILABLE, results, words, span, CLASSICAL_OPSET),) * bool(names)
    return Function(Block((), statements, tuple(Ref(name, span) for name in names)), {})


def refuse_unavailable(body: Block) -> None:
    for statement in body.statements:
        words = statement.arguments.get("words")
        if statement.op == _UNAVAILABLE and isinstance(words, Constant):
            message, hint = words.array.tolist()
            raise SourceError(message, statement.span, hint=hint)
