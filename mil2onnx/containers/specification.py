"""A protobuf model: a program, a network, or a pipeline of those and suppression stages."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import located
from mil2onnx.containers.other_models import refusal
from mil2onnx.model import Function, Model, Request
from mil2onnx.pipeline_models import read_stages
from mil2onnx.proto import fields
from mil2onnx.proto.description import described, features, read_about
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.nms import read_suppression
from mil2onnx.proto.program import check_depth, read_function
from mil2onnx.proto.wire import Message, damaged


def parse_protobuf(data: bytes | memoryview, name: str, request: Request) -> Model:
    listing = Listing(name)
    try:
        with located(None, name):
            return _model(Message(data), listing, request, ())
    finally:
        listing.close()


def described_model(functions: dict[str, Function], description: Message) -> Model:
    functions = {name: described(found, name, description) for name, found in functions.items()}
    if not functions:
        raise damaged("the program has no function")
    default = description.string(fields.Description.DEFAULT_FUNCTION)
    return Model(functions, default or None, read_about(description))


def _model(message: Message, listing: Listing, request: Request, place: tuple[int, ...]) -> Model:
    """`place` holds the index of the stage in each pipeline around it."""
    check_depth(len(place))
    description = message.message(fields.Model.DESCRIPTION)
    if fields.Model.PROGRAM not in message:
        return described_model(_functions(message, listing, request, place), description)
    # A language model can have a dozen functions, each as long as the one that is wanted.
    unread = message.message(fields.Model.PROGRAM).data_map(fields.Program.FUNCTIONS)
    wanted = request.function or description.string(fields.Description.DEFAULT_FUNCTION)
    chosen = [wanted] if wanted in unread and not place else unread
    functions = {name: read_function(name, Message(unread[name]), listing) for name in chosen}
    return replace(described_model(functions, description), names=tuple(unread))


def _functions(
    message: Message, listing: Listing, request: Request, place: tuple[int, ...]
) -> dict[str, Function]:
    """The one function of a model that is not an ML program."""
    description = message.message(fields.Model.DESCRIPTION)
    if fields.Model.SUPPRESSION in message:
        stage = message.message(fields.Model.SUPPRESSION)
        return {"main": read_suppression(stage, description, listing)}
    if (pipeline := _pipeline(message)) is not None:
        stages = pipeline.messages(fields.Pipeline.MODELS)
        joined = read_stages(
            len(stages),
            lambda index, request: _model(stages[index], listing, request, (*place, index)),
            request,
            list(features(description, fields.Description.INPUTS)),
            list(features(description, fields.Description.OUTPUTS)),
        )
        return {"main": joined}
    for number in message.numbers():
        if number in fields.NETWORKS:
            # Most of a conversion's start-up is imports, and an ML program needs none of these.
            from mil2onnx.neuralnetwork.network import parse_network
            from mil2onnx.neuralnetwork.reader import read_network

            is_classifier = number == fields.Model.NETWORK_CLASSIFIER
            network = parse_network(message.message(number), is_classifier, listing)
            return {"main": read_network(network, description, request)}
        if number in fields.OTHER_MODELS:
            subject = f"stage {place[-1]} of the pipeline" if place else "this"
            inputs = features(description, fields.Description.INPUTS)
            raise refusal(subject, number, [name for name in inputs if name in request.fed])
    raise damaged("it holds no model")


def _pipeline(message: Message) -> Message | None:
    for wrapper in (fields.Model.PIPELINE_CLASSIFIER, fields.Model.PIPELINE_REGRESSOR):
        if wrapper in message:
            return message.message(wrapper).message(fields.ONLY)
    return message.message(fields.Model.PIPELINE) if fields.Model.PIPELINE in message else None
