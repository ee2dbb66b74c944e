"""The options of training that tuning must respect, and their validation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real

from nearkin.errors import InputError, format_option
from nearkin.metrics.registry import METRIC_NAMES, resolve_metric, suggest_metric
from nearkin.preprocessing.encoders import SCALES
from nearkin.voting import WEIGHTINGS

WEIGHTS = tuple(WEIGHTINGS)
_ARRAY_ONLY_METRICS = ("precomputed", "pyfunc", "seuclidean", "mahalanobis")
TASKS = {
    "classify": "classify",
    "classification": "classify",
    "regress": "regress",
    "regression": "regress",
}

type Progress = Callable[[str, int, int], None]
"""Called with a description of the work, the amount done, and the total."""


@dataclass(frozen=True)
class Options:
    """The options that also apply when a model is trained again on a fold. None means tuned.

    `positive` is a class index. `group` and `time` are column names.
    """

    k: int | None = None
    metric: str | None = None
    weights: str | None = None
    scale: str | None = None
    balance: bool = False
    positive: int | None = None
    threshold: float | None = None
    group: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        check_k(self.k)
        if self.metric is not None:
            normalize_metric(self.metric)
        _check_choice("weights", self.weights, WEIGHTS)
        _check_choice("scale", self.scale, SCALES)
        if self.threshold is None:
            return
        option = format_option("threshold")
        if not (isinstance(self.threshold, Real) and 0 < self.threshold <= 1):
            raise InputError(f"{option} must be above 0 and at most 1, not {self.threshold!r}")
        if self.positive is None:
            raise InputError(f"{option} needs {format_option('positive')}, the label it applies to")

    @property
    def is_textbook(self) -> bool:
        """Whether the unspecified options take their textbook values, and are not tuned."""
        return self.scale == "none" and self.k is not None


def normalize_metric(metric: str) -> str:
    """Return the canonical name of a metric for tables, given any alias in any letter case."""
    name = metric.strip().lower() if isinstance(metric, str) else None
    if name is None or name in _ARRAY_ONLY_METRICS:
        raise InputError(
            f"{format_option('metric', metric)} is for arrays only. For a table, name a metric "
            "that needs no parameters, such as euclidean, manhattan or cosine"
        )
    if name not in METRIC_NAMES:
        names = [choice for choice in METRIC_NAMES if choice not in _ARRAY_ONLY_METRICS]
        raise InputError(
            f"{format_option('metric', metric)} is unknown ({suggest_metric(name, names)})"
        )
    return resolve_metric(name).name


def normalize_task(task: str | None) -> str | None:
    """Return "classify", "regress" or None for any accepted value of `task`."""
    _check_choice("task", task, tuple(TASKS))
    return None if task is None else TASKS[task]


def check_k(k: int | None) -> None:
    """Raise `InputError` unless `k` is None or a positive integer."""
    if k is not None and not (_is_integer(k) and k > 0):
        raise InputError(f"{format_option('k')} must be an integer of 1 or more, not {k!r}")


def check_n_jobs(n_jobs: int | None) -> None:
    """Raise `InputError` unless `n_jobs` is None or a nonzero integer."""
    if n_jobs is not None and not (_is_integer(n_jobs) and n_jobs):
        raise InputError(f"{format_option('n_jobs')} must be a nonzero integer, not {n_jobs!r}")


def ignore_progress(description: str, done: int, total: int) -> None:
    """Do nothing. This is the default `Progress`."""


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _check_choice(name: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(
            f'{format_option(name)} must be one of {", ".join(choices)}, not "{value}"'
        )
