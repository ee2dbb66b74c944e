"""The score that a model's options ask it to optimize, as a loss for each row."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from nearkin.model.dataset import Dataset
from nearkin.model.options import Options
from nearkin.model.target import compute_class_weights

type ObjectiveName = Literal["accuracy", "balanced_accuracy", "cost", "rmse"]


@dataclass(frozen=True)
class Objective:
    """The score that an evaluation leads with, and that importances are measured in.

    A threshold t minimizes the expected cost when a false negative costs (1 - t) / t false
    positives, so that cost is the objective of a model with a threshold.
    """

    name: ObjectiveName
    balance: bool = False
    positive: int | None = None
    false_negative_cost: float = 1.0

    @classmethod
    def from_options(cls, data: Dataset, options: Options) -> Self:
        """Return the objective of a model of `data`."""
        if not data.target.class_count:
            return cls("rmse")
        if (threshold := options.threshold) is not None:
            return cls("cost", options.balance, options.positive, (1 - threshold) / threshold)
        return cls("balanced_accuracy" if options.balance else "accuracy", options.balance)

    def compute_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Return each row's squared error, cost, or zero-one loss."""
        if self.name == "rmse":
            return np.asarray((y_pred - y_true) ** 2)
        if self.name == "cost":
            is_positive = y_true == self.positive
            costs = np.where(is_positive, self.false_negative_cost, 1.0)
            return np.asarray(costs * (is_positive != (y_pred == self.positive)))
        return np.asarray(y_pred != y_true, np.float64)

    def compute_row_weights(self, y_true: np.ndarray) -> np.ndarray:
        """Return weights that sum to 1, and with `balance` are equal in total for each class."""
        weights = compute_class_weights(y_true) if self.balance else np.ones(len(y_true))
        return np.asarray(weights / weights.sum())

    def compute_mean_loss(self, y_true: np.ndarray, y_pred: np.ndarray) -> float:
        """Return the weighted mean of `compute_losses`."""
        return float(np.sum(self.compute_losses(y_true, y_pred) * self.compute_row_weights(y_true)))
