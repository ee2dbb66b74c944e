"""Recommender files; docs/recommendations.md has the format. Released versions stay readable."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from nearkin.container import FileFormat, Json, Tensors
from nearkin.kernels.arrays import CsrMatrix
from nearkin.parallel import Executor
from nearkin.recommend.csr_rows import sum_by_row
from nearkin.recommend.id_codec import decode_ids, encode_ids
from nearkin.recommend.id_encoder import IdEncoder
from nearkin.recommend.interactions import MAX_ABS_RATING, Interactions
from nearkin.recommend.similarity import COSINE_TOLERANCE
from nearkin.recommend.state import FittedState, Parameters, TableMetadata
from nearkin.storage import AnyPath, check_output, expand_path

FORMAT = FileFormat("recommender", b"\x89nkrecs\n", 1, "nearkin recommend --save", "fit it again")
_FEEDBACK_VALUES = (None, "ratings", "counts")


def is_recommender_file(path: AnyPath) -> bool:
    """Return whether `path` has the magic bytes of a recommender, or a saved file's extension."""
    suffix = expand_path(path).suffix.casefold()
    return suffix in (".recommender", ".nearkin") or FORMAT.has_magic(path)


def save_state(
    state: FittedState, path: AnyPath, executor: Executor, inputs: Iterable[AnyPath | None] = ()
) -> None:
    """Write `state` atomically in the current format. `path` must not be one of `inputs`."""
    check_output(path)
    interactions, parameters = state.interactions, state.parameters
    description = {
        "n_neighbors": parameters.k,
        "user_based": parameters.user_based,
        "shrinkage": parameters.shrinkage,
        "specified_feedback": parameters.feedback,
        "feedback": interactions.feedback,
        "min_liked": interactions.min_liked,
        "users": encode_ids(interactions.users.ids, "users"),
        "items": encode_ids(interactions.items.ids, "items"),
        "columns": state.metadata.columns,
        "titles": state.metadata.titles,
    }
    indptr, user_indices, values = interactions.by_item
    tensors = {"indptr": indptr, "user_indices": user_indices, "values": values}
    if not parameters.user_based:
        item_count = len(interactions.items)
        graph = state.ranker.item_similarity.compute_graph(np.arange(item_count), executor)
        tensors["neighbors"] = graph.indices.reshape(item_count, -1)
        tensors["similarities"] = graph.data.reshape(item_count, -1)
    FORMAT.write(path, description, tensors, inputs)


def load_state(path: AnyPath) -> FittedState:
    """Read a file of any released format, or raise InputError."""
    _, description, tensors, _ = FORMAT.read(path)
    with FORMAT.report_decoding_errors(path):
        state = FittedState(
            _decode_interactions(description, tensors),
            _decode_parameters(description),
            TableMetadata(
                _decode_texts(description["columns"]), _decode_texts(description["titles"])
            ),
        )
        if state.parameters.user_based:
            _require("neighbors" not in tensors, "a user-based recommender has no item graph")
            return state
        graph = _decode_graph(tensors, len(state.interactions.items), state.parameters.k)
    state.ranker.item_similarity.restore_graph(*graph)
    return state


def _require(condition: bool | np.bool_, invariant: str) -> None:
    if not condition:
        raise ValueError(f"violated invariant: {invariant}")


def _get_tensor(tensors: Tensors, name: str, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
    tensor = tensors[name]
    _require(tensor.dtype == dtype and tensor.shape == shape, f"{name} has the shape {shape}")
    return tensor


def _decode_parameters(description: Json) -> Parameters:
    k, user_based, shrinkage, feedback = (
        description[key] for key in ("n_neighbors", "user_based", "shrinkage", "specified_feedback")
    )
    _require(type(k) is int and k >= 1, "n_neighbors is a positive integer")
    _require(type(user_based) is bool, "user_based is a boolean")
    _require(type(shrinkage) is float and 0 <= shrinkage < math.inf, "shrinkage is at least 0")
    _require(feedback in (None, description["feedback"]), "a specified feedback is the fitted one")
    return Parameters(k, user_based, shrinkage, feedback)


def _decode_texts(mapping: Json) -> dict[str, str]:
    _require(all(type(text) is str for text in mapping.values()), "names and titles are text")
    return dict(mapping)


def _decode_interactions(description: Json, tensors: Tensors) -> Interactions:
    """Validate all that the kernels rely on, since they do not check indices."""
    users, items = (IdEncoder(decode_ids(description[key])) for key in ("users", "items"))
    feedback, min_liked = description["feedback"], description["min_liked"]
    _require(feedback in _FEEDBACK_VALUES, "feedback is known")
    _require(type(min_liked) is float and 0 < min_liked <= MAX_ABS_RATING, "min_liked is positive")
    indptr = _get_tensor(tensors, "indptr", np.int64, (len(items) + 1,))
    _require(indptr[0] == 0 and np.all(indptr[:-1] < indptr[1:]), "each item has a rating")
    user_indices = _get_tensor(tensors, "user_indices", np.int32, (indptr[-1],))
    values = _get_tensor(tensors, "values", np.float64, (indptr[-1],))
    _require(0 <= user_indices.min() <= user_indices.max() < len(users), "each user has an ID")
    is_valid = values == 1 if feedback is None else np.abs(values) <= MAX_ABS_RATING
    _require(np.all(is_valid), "values are within their range")
    matrix = csr_array((values, user_indices, indptr), (len(items), len(users)))
    _require(matrix.has_canonical_format, "each item's users are sorted and distinct")
    by_item, by_user = CsrMatrix(indptr, user_indices, values), CsrMatrix.from_scipy(matrix.tocsc())
    _require(np.all(np.diff(by_user.indptr)), "each user has a rating")
    like_counts = sum_by_row(by_item, (values >= min_liked).astype(np.int32))
    _require(np.all(like_counts[:-1] >= like_counts[1:]), "items are sorted by popularity")
    return Interactions(users, items, by_user, by_item, feedback, min_liked)


def _decode_graph(tensors: Tensors, item_count: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    shape = item_count, min(k, item_count)
    neighbors = _get_tensor(tensors, "neighbors", np.int32, shape)
    similarities = _get_tensor(tensors, "similarities", np.float64, shape)
    _require(0 <= neighbors.min() <= neighbors.max() < item_count, "each neighbor is an item")
    _require(
        0 <= similarities.min() <= similarities.max() <= 1 + COSINE_TOLERANCE,
        "similarities are cosines",
    )
    _require(np.all(similarities[:, :-1] >= similarities[:, 1:]), "neighbors are sorted")
    return neighbors, similarities
