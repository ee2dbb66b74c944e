"""What the local and the Dask classifiers, and the regressors, have in common."""

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from nearkin.estimators.parameters import ClassWeight
from nearkin.estimators.targets import Classes, TargetSpec


class ClassTargetMixin(ClassifierMixin):
    """The tags, target encoding, class attributes and score of a classifier."""

    class_weight: ClassWeight = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _get_target_spec(self) -> TargetSpec:
        return TargetSpec(type(self).__name__, False, self.class_weight)

    def _set_class_attributes(self, classes: Classes, target_shape: tuple[int, ...]) -> None:
        self.outputs_2d_ = bool(target_shape)
        self.classes_ = classes if target_shape else classes[0]

    def _score_predictions(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
    ) -> float:
        return float(accuracy_score(y_true, y_pred, sample_weight=sample_weight))


class NumericTargetMixin(RegressorMixin):
    """The tags, target encoding and score of a regressor."""

    def _get_target_spec(self) -> TargetSpec:
        return TargetSpec(type(self).__name__, True)

    def _score_predictions(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
    ) -> float:
        return float(r2_score(y_true, y_pred, sample_weight=sample_weight))
