"""A built plan as JSON and arrays. It is a cache: whatever is not restored is built again."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from nearkin.backends.base import Backend
from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.state import decode_state, encode_state, get_state_version
from nearkin.backends.state_validation import check_array, check_condition
from nearkin.backends.workload import Workload
from nearkin.container import Json, Tensors
from nearkin.parallel import Executor
from nearkin.search.planner import BACKENDS, SearchPlan


def encode_plan(plan: SearchPlan, tensors: Tensors) -> Json:
    """Return the JSON form of `plan`, or None if it has no state. Adds its arrays to `tensors`."""
    name = {cls: name for name, cls in BACKENDS.items()}.get(type(plan.backend))
    if name is None or plan.backend.state_type is None:
        return None
    return {
        "version": get_state_version(),
        "backend": name,
        "state": encode_state(plan.backend.state, tensors),
        "duplicates": encode_state(plan.duplicates, tensors),
    }


def decode_plan(
    description: Json, tensors: Tensors, workload: Workload, executor: Executor
) -> SearchPlan | None:
    """Invert `encode_plan`, or return None if another CPU target or source wrote `description`.

    Raises one of `container.DECODING_ERRORS` if it is not a valid plan for `workload`.
    """
    if description is None or description["version"] != get_state_version():
        return None
    duplicates = decode_state(DuplicateGroups | None, description["duplicates"], tensors)
    if duplicates is not None:
        representatives, rows = duplicates.representatives, np.arange(len(workload.train_data))
        check_array(representatives, rows.shape, 0)
        check_condition(representatives.dtype == np.int64, "duplicates")
        check_condition((representatives <= rows).all(), "duplicates")
        check_condition((representatives[representatives] == representatives).all(), "duplicates")
        row_ids = workload.row_ids
        workload = replace(workload, row_ids=row_ids[representatives[row_ids] == row_ids])
    backend_type = BACKENDS[description["backend"]]
    check_condition(backend_type.supports(workload), "backend")
    state = decode_state(backend_type.state_type, description["state"], tensors)
    restore = cast(Callable[[Workload, Executor, object], Backend], backend_type)
    return SearchPlan(restore(workload, executor, state), duplicates)
