"""From a labeled table to a model that predicts, explains, is evaluated and is saved."""

from nearkin.model.evaluation_result import Evaluation
from nearkin.model.model import Model, load
from nearkin.model.persistence import is_model_file
from nearkin.model.predictions import PredictionDiagnostics, PredictionTable
from nearkin.model.training import train

__all__ = [
    "Evaluation",
    "Model",
    "PredictionDiagnostics",
    "PredictionTable",
    "is_model_file",
    "load",
    "train",
]
