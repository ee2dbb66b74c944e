"""The schema of the current model format: every stored record and field.

Tags and keys are the file format, and never follow a rename: renaming a class or an attribute
changes only the Python side of its entry here. Any other change needs a new `FORMAT_VERSION` and a
step in `upgrade.py`. A field's type is that of its attribute.
"""

from nearkin.model.dataset import Dataset
from nearkin.model.intervals import ConformalIntervals
from nearkin.model.options import Options
from nearkin.model.pipeline import FittedPipeline, PipelineConfig
from nearkin.model.state import ModelState
from nearkin.model.target import ClassTarget, NumericTarget
from nearkin.preprocessing.encoders import CategoricalEncoder, NumericEncoder, VectorEncoder
from nearkin.preprocessing.piecewise_linear import PiecewiseLinearBasis
from nearkin.preprocessing.schema import Column
from nearkin.preprocessing.score_model import KernelExpansion, ScoreModel
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.preprocessing.transformer import FeatureTransformer
from nearkin.tables import ColumnFormat

FORMAT_VERSION = 3


class Record:
    """A JSON object with ``"type": tag``. Each keyword is a stored key, set to its attribute."""

    def __init__(self, tag: str, /, **attributes: str) -> None:
        self.tag, self.attributes = tag, attributes


RECORDS: dict[type, Record] = {
    ModelState: Record(
        "Contents",
        data="data",
        shown="shown",
        options="options",
        method="pipeline",
        header="header",
        missing="missing_values",
        notes="notes",
        encoding="encoding",
    ),
    Dataset: Record(
        "Dataset",
        columns="columns",
        target="target",
        groups="groups",
        times="times",
        row_numbers="row_numbers",
    ),
    Column: Record(
        "Column",
        name="name",
        role="feature_type",
        values="values",
        levels="levels",
        format="format",
    ),
    ColumnFormat: Record(
        "ColumnFormat",
        decimal_mark="decimal_mark",
        thousands_mark="thousands_mark",
        unit="unit",
        outlier_units="outlier_units",
        accepts_any_unit="accepts_any_unit",
        max_unitless_value="max_unitless_value",
        is_mostly_above_one="is_mostly_above_one",
        duration_format="duration_format",
        date_order="date_order",
        max_year="max_year",
        has_unparsable_cells="has_unparsable_cells",
        is_na_a_value="is_na_a_value",
    ),
    ClassTarget: Record("ClassTarget", column="column", labels="labels", numeric="is_numeric"),
    NumericTarget: Record("NumericTarget", column="column"),
    Options: Record(
        "Options",
        k="k",
        metric="metric",
        weights="weights",
        scale="scale",
        balance="balance",
        positive="positive",
        threshold="threshold",
        group="group",
        time="time",
    ),
    FittedPipeline: Record(
        "Method",
        recipe="config",
        space="transformer",
        k="k",
        weights="weights",
        ks="ks",
        scores="scores",
        ranges="intervals",
        bandwidth="bandwidth",
        prior_weight="prior_weight",
        train_scores="train_scores",
    ),
    PipelineConfig: Record(
        "Recipe",
        scale="scale",
        metric="metric",
        stretch="metric_learning",
        text_share="text_share",
        score_ratio="score_ratio",
    ),
    ConformalIntervals: Record(
        "Ranges",
        floor="floor",
        below="lower_quantile",
        above="upper_quantile",
        least="min_target",
        most="max_target",
    ),
    FeatureTransformer: Record(
        "Space",
        encoders="encoders",
        stretch="linear_transform",
        text_weight="text_weight",
        score_model="score_model",
        score_weight="score_weight",
    ),
    ScoreModel: Record(
        "ScoreModel",
        kernel_basis="kernel_basis",
        expansions="expansions",
        additive_basis="additive_basis",
        additive_coefficients="additive_coefficients",
        origins="origins",
        unit="unit",
    ),
    KernelExpansion: Record(
        "KernelExpansion",
        projection="projection",
        landmarks="landmarks",
        coefficients="coefficients",
    ),
    PiecewiseLinearBasis: Record(
        "Basis", feature_indices="feature_indices", starts="starts", ends="ends"
    ),
    NumericEncoder: Record(
        "Numbers",
        fill="fill",
        marks_gaps="has_missing_indicator",
        origin="origin",
        unit="unit",
        knots="knots",
        ranks="ranks",
    ),
    CategoricalEncoder: Record("Categories", features="features"),
    VectorEncoder: Record("Vectors", fill="fill", origin="origin", unit="unit"),
    TfidfEncoder: Record("Words", vocabulary="vocabulary", rarity="idf"),
}
