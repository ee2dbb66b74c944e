"""Vector index files; docs/vectors.md has the format. Every released version must stay readable."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.backends.state import encode_state, get_state_version
from nearkin.container import Contents, FileFormat, Json, Tensors
from nearkin.parallel import Executor
from nearkin.storage import AnyPath
from nearkin.vectors.ids import IdTable, convert_ids
from nearkin.vectors.inner_product import EXTRA_COLUMN_COUNT
from nearkin.vectors.segment import VectorSegment
from nearkin.vectors.validation import (
    INNER_PRODUCT,
    MAX_INNER_PRODUCT_MAGNITUDE,
    check_metric,
    check_values,
    check_vector_device,
)

FORMAT = FileFormat("vector index", b"\x89nkvecs\n", 1, "VectorIndex.save", "add the vectors again")
_ID_DTYPES: dict[str, np.dtype] = {"integer": np.dtype(np.int64), "string": np.dtype(object)}


class IndexSchema(NamedTuple):
    """What all vectors of an index share. The first to be added set the last two fields."""

    metric: str
    feature_count: int | None = None
    id_dtype: np.dtype | None = None


def save_segments(
    path: AnyPath, schema: IndexSchema, segments: Sequence[VectorSegment], executor: Executor
) -> None:
    """Write `segments`, which must have no removed rows, and their built indexes."""
    tensors: Tensors = {}
    caches = []
    for number, segment in enumerate(segments):
        ids = segment.ids
        if ids.dtype == object:
            text = json.dumps(ids.tolist(), ensure_ascii=False, separators=(",", ":"))
            ids = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
        tensors |= {f"vectors.{number}": segment.matrix, f"ids.{number}": ids}
        caches.append(_encode_caches(segment, tensors, executor))
    id_types = {dtype: name for name, dtype in _ID_DTYPES.items()}
    description = {
        "metric": schema.metric,
        "feature_count": schema.feature_count,
        "id_type": None if schema.id_dtype is None else id_types[schema.id_dtype],
        "segments": caches,
    }
    FORMAT.write(path, description, tensors)


def load_segments(
    path: AnyPath, device: str, executor: Executor
) -> tuple[IndexSchema, list[VectorSegment]]:
    """Read a file of any released format, or raise InputError."""
    contents = FORMAT.read(path, allow_mapping=True)
    with FORMAT.report_decoding_errors(path):
        schema = _decode_schema(contents.description)
    check_vector_device(device, schema.metric, schema.feature_count or 1)
    with FORMAT.report_decoding_errors(path):
        segments: list[VectorSegment] = []
        for number, description in enumerate(contents.description["segments"]):
            segment = _decode_segment(contents, number, schema, device, executor)
            _restore_caches(segment, description, contents.tensors, executor)
            segments.append(segment)
        if len(segments) > 1:
            IdTable(np.concatenate([segment.ids for segment in segments]))  # Raises for a repeat.
        if f"vectors.{len(segments)}" in contents.tensors:
            raise ValueError("a segment is not listed")
    return schema, segments


def _encode_caches(segment: VectorSegment, tensors: Tensors, executor: Executor) -> Json:
    """Return the description of the segment's index, and of its row codes if they are built."""
    description = {"cache": segment.index.encode_plans(tensors, executor)}
    center, records, _ = segment.direct_search.codes
    if len(records):
        names = [encode_state(array, tensors) for array in (center, records)]
        description["row_codes"] = {"version": get_state_version(), "tensors": names}
    return description


def _restore_caches(
    segment: VectorSegment, description: Json, tensors: Tensors, executor: Executor
) -> None:
    segment.index.restore_plans(description["cache"], tensors, executor)
    if (codes := description.get("row_codes")) and codes["version"] == get_state_version():
        segment.direct_search.restore_codes(*(tensors[name] for name in codes["tensors"]))


def _decode_schema(description: Json) -> IndexSchema:
    metric, feature_count = description["metric"], description["feature_count"]
    check_metric(metric)
    if feature_count is None and description["id_type"] is None and not description["segments"]:
        return IndexSchema(metric)
    if type(feature_count) is not int or feature_count < 1:
        raise ValueError(f"feature_count is {feature_count}")
    return IndexSchema(metric, feature_count, _ID_DTYPES[description["id_type"]])


def _decode_segment(
    contents: Contents, number: int, schema: IndexSchema, device: str, executor: Executor
) -> VectorSegment:
    metric, feature_count, id_dtype = schema
    assert feature_count is not None
    matrix, ids = contents.tensors[f"vectors.{number}"], contents.tensors[f"ids.{number}"]
    ids = convert_ids(ids if id_dtype == np.int64 else json.loads(ids.tobytes()), "ids", id_dtype)
    column_count = feature_count + EXTRA_COLUMN_COUNT * (metric == INNER_PRODUCT)
    if matrix.shape != (len(ids), column_count) or matrix.dtype not in (np.float32, np.float64):
        raise ValueError(f"the vectors are {matrix.dtype} of shape {matrix.shape}")
    segment = VectorSegment(
        matrix, ids, metric, feature_count, device, executor, contents.mapped_file
    )
    if metric == INNER_PRODUCT and segment.index.max_abs > MAX_INNER_PRODUCT_MAGNITUDE:
        check_values(matrix[:, :feature_count], "vectors", metric)
    return segment
