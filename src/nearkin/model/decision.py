"""The rule that turns a vote into a class: changing it, and stating it beside each decision."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from nearkin.errors import InputError, format_option
from nearkin.formatting import truncate_text
from nearkin.model.labels import Label
from nearkin.model.options import Options
from nearkin.model.target import ClassTarget, Target

BALANCE_RULE = "Classes are weighted equally, so a neighbor of a rarer class has a larger vote."
TIE_RULE = (
    "The vote is tied, so the class whose neighbors are nearer on average wins or, if those are "
    "equal too, the first in label order."
)
TIE_TOLERANCE = 1e-12  # Equal votes can differ by the rounding error of their sums.


def replace_threshold(
    options: Options, target: Target, threshold: float | None, positive: object
) -> Options:
    """Return `options` with `threshold`, and with the label `positive` unless that is None."""
    if not isinstance(target, ClassTarget):
        option = format_option("threshold" if positive is None else "positive")
        raise InputError(f'{option} is for classification only: "{target.column.name}" is numeric')
    return replace(
        options,
        positive=options.positive if positive is None else target.find_positive_class(positive),
        threshold=float(threshold) if isinstance(threshold, Real) else threshold,
    )


def format_threshold(threshold: float) -> str:
    """Return a threshold as a percentage, with the digits that the user gave.

    >>> format_threshold(0.167), format_threshold(1 / 6)
    ('16.7%', '16.6667%')
    """
    return f"{threshold * 100:g}%"


def describe_rule(options: Options, labels: Sequence[Label]) -> str | None:
    """Return how `threshold` and `balance` change the decision, or None if neither is set."""
    sentences = []
    if options.positive is not None and options.threshold is not None:
        sentences.append(
            f'"{truncate_text(labels[options.positive])}" is predicted when it has at least '
            f"{format_threshold(options.threshold)} of the vote."
        )
    if options.balance:
        sentences.append(BALANCE_RULE)
    return " ".join(sentences) or None


def compute_margins(
    probabilities: np.ndarray, predicted: np.ndarray, options: Options
) -> np.ndarray:
    """Return each predicted class's lead over its closest competitor. The class is the last axis.

    A class with a threshold does not compete, so the margin is infinite if it alone decided.
    """
    is_predicted = np.arange(probabilities.shape[-1]) == predicted[..., None]
    is_competitor = ~is_predicted
    if options.threshold is not None:
        is_competitor[..., options.positive] = False
        is_competitor &= (predicted != options.positive)[..., None]
    runner_up = probabilities.max(axis=-1, where=is_competitor, initial=-np.inf)
    return np.asarray(probabilities.sum(axis=-1, where=is_predicted) - runner_up)


def describe_decision(
    options: Options, labels: Sequence[Label], probabilities: np.ndarray, predicted: int
) -> str | None:
    """Return why one vote gives the class `predicted`, or None for a clear plurality."""
    sentences = [describe_rule(options, labels)]
    if options.positive is not None and options.threshold is not None:
        # With more digits than the vote, which may be rounded across the threshold.
        label, share = truncate_text(labels[options.positive]), probabilities[options.positive]
        sentences.append(f'Here "{label}" has {share * 100:.4g}%.')
    margin = float(compute_margins(probabilities, np.array(predicted), options))
    if margin <= TIE_TOLERANCE:
        sentences.append(TIE_RULE)
    elif margin < 0.01:  # Votes are printed as integer percentages, which may be equal.
        sentences.append(f'"{labels[predicted]}" leads by {margin * 100:.2g} percentage points.')
    return " ".join(filter(None, sentences)) or None
