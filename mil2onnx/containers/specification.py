"""A protobuf model: a program, a network, a classical model, a suppression, or a pipeline."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import located
from irsource.protobuf import damaged
from mil2onnx.containers.other_models import read_unavailable
from mil2onnx.model import Function, Model, Request
from mil2onnx.pipeline_models import read_stages
from mil2onnx.proto.classical_schema import CLASSICAL_MODELS
from mil2onnx.proto.description import by_name, described, read_about
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.nms import read_suppression
from mil2onnx.proto.program import check_depth, read_function
from mil2onnx.proto.records import Record, as_dict
from mil2onnx.proto.schema import OTHER_MODELS


def parse_protobuf(data: bytes | memoryview, name: str, request: Request) -> Model:
    listing = Listing(name)
    try:
        with located(None, name):
            return _model(Record("Model", data), listing, request, ())
    finally:
        listing.close()


def described_model(functions: dict[str, Function], description: Record) -> Model:
    functions = {name: described(found, name, description) for name, found in functions.items()}
    if not functions:
        raise damaged("the program has no function")
    default = description.defaultFunctionName
    return Model(functions, default or None, read_about(description))


def _model(model: Record, listing: Listing, request: Request, place: tuple[int, ...]) -> Model:
    """Read a model, or one stage of a pipeline.

    `place` holds the index of the stage in each pipeline around it.
    """
    check_depth(len(place))
    description = model.description
    if "mlProgram" not in model:
        return described_model(_functions(model, listing, request, place), description)
    # A language model can have a dozen functions, each as long as the one that is wanted.
    unread = as_dict(model.mlProgram.functions)
    wanted = request.function or description.defaultFunctionName
    chosen = [wanted] if wanted in unread and not place else unread
    functions = {name: read_function(name, unread[name], listing) for name in chosen}
    return replace(described_model(functions, description), names=tuple(unread))


def _functions(
    model: Record, listing: Listing, request: Request, place: tuple[int, ...]
) -> dict[str, Function]:
    """The one function of a model that is not an ML program."""
    description = model.description
    if "NonMaximumSuppression" in model:
        stage = Record("Suppression", model.NonMaximumSuppression)
        return {"main": read_suppression(stage, description, listing)}
    if (pipeline := _pipeline(model)) is not None:
        stages = pipeline.models
        joined = read_stages(
            len(stages),
            lambda index, request: _model(stages[index], listing, request, (*place, index)),
            request,
            list(by_name(description.input)),
            list(by_name(description.output)),
        )
        return {"main": joined}
    for kind in model.given():
        if kind.startswith("NeuralNetwork"):
            # Most of a conversion's start-up is imports, and an ML program needs none of these.
            from mil2onnx.neuralnetwork.network import parse_network
            from mil2onnx.neuralnetwork.reader import read_network

            is_classifier = kind == "NeuralNetworkClassifier"
            network = parse_network(getattr(model, kind), is_classifier, listing)
            return {"main": read_network(network, description, request)}
        if kind in CLASSICAL_MODELS:
            from mil2onnx.classical.reader import read_classical

            return {"main": read_classical(kind, model, listing, request)}
        if kind in OTHER_MODELS.values():
            subject = f"stage {place[-1]} of the pipeline" if place else "this"
            return {"main": read_unavailable(subject, kind, description, listing, request)}
    raise damaged("it holds no model")


def _pipeline(model: Record) -> Record | None:
    for wrapper in ("pipelineClassifier", "pipelineRegressor"):
        if wrapper in model:
            model = getattr(model, wrapper)
    return model.pipeline if "pipeline" in model else None
