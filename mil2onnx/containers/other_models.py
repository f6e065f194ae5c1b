"""The kinds of Core ML model that are refused, and why."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.errors import SourceError

_CLASSICAL = (
    "which is classical machine learning rather than a network",
    "ONNX keeps such models in its `ai.onnx.ml` operators, which ir2onnx does not write",
)
_IN_THE_SYSTEM = "whose weights are part of Apple's operating systems and not of the file"
_NEEDS_APPLE = "it runs only on Apple's systems; elsewhere, train a model with a public backbone"
_REASONS = {
    ("TreeEnsembleRegressor", "TreeEnsembleClassifier"): (
        "which holds decision trees rather than a network",
        _CLASSICAL[1],
    ),
    ("GLMRegressor", "GLMClassifier"): (
        "which is a generalized linear model rather than a network",
        _CLASSICAL[1],
    ),
    ("SupportVectorRegressor", "SupportVectorClassifier"): (
        "which is a support vector machine rather than a network",
        _CLASSICAL[1],
    ),
    ("KNearestNeighborsClassifier",): (
        "which searches stored examples rather than running a network",
        _CLASSICAL[1],
    ),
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
    ("NonMaximumSuppression",): (
        "compiled to a form that ir2onnx cannot read",
        "convert the .mlmodel or .mlpackage instead, if you have it",
    ),
}


def refusal(subject: str, kind: str, inputs: Sequence[str] = ()) -> SourceError:
    """The error for a kind of model that is not read. `inputs` come from earlier stages."""
    reason, hint = next((words for kinds, words in _REASONS.items() if kind in kinds), _CLASSICAL)
    if inputs:
        hint += f"; to convert the stages before it, pass --outputs {','.join(inputs)}"
    return SourceError(f"{subject} is a Core ML {kind} model, {reason}", hint=hint)
