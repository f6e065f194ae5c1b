"""Restates a classical model as a function of the operators in `lower/classical_*.py`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from irsource.errors import SourceError, located
from mil2onnx.classical import features, predictors
from mil2onnx.classical.stage import Stage
from mil2onnx.model import Function, Request
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.records import Record

READERS: dict[str, Callable[[Stage, Record], None]] = {
    "ArrayFeatureExtractor": features.extractor,
    "CategoricalMapping": features.categorical_mapping,
    "DictVectorizer": features.dict_vectorizer,
    "FeatureVectorizer": features.feature_vectorizer,
    "GLMClassifier": predictors.glm_classifier,
    "GLMRegressor": predictors.glm_regressor,
    "Identity": features.identity,
    "Imputer": features.imputer,
    "KNearestNeighborsClassifier": predictors.neighbors_classifier,
    "Normalizer": features.normalizer,
    "OneHotEncoder": features.one_hot_encoder,
    "Scaler": features.scaler,
    "SupportVectorClassifier": predictors.svm_classifier,
    "SupportVectorRegressor": predictors.svm_regressor,
    "TreeEnsembleClassifier": predictors.tree_classifier,
    "TreeEnsembleRegressor": predictors.tree_regressor,
}


def read_classical(kind: str, model: Record, listing: Listing, request: Request) -> Function:
    span = listing.write_stage(kind, model.description)
    with located(span, kind):
        settings = Record(f"{kind}Model", getattr(model, kind))
        if unknown := list(settings.unknown()):
            hint = "the file is damaged, or newer than this release of ir2onnx; upgrade it"
            raise SourceError(", ".join(unknown[:5]), hint=hint)
        stage = Stage(model.description, request, span, kind)
        READERS[kind](stage, settings)
        return replace(stage.function(), model_type=kind)
